#include "plan/check/Ordering.h"

#include "plan/check/Semaphores.h"
#include "plan/check/Violation.h"
#include "plan/fusion/Fusion.h"
#include "plan/validate/Fault.h"

#include <array>
#include <map>

namespace tpo::plan::check {
namespace {

/// A signal, on the peer `distance` away, that a wait needs.
struct Release {
  int step = 0;
  int distance = 0;
};
using Releases = std::vector<std::vector<Release>>;

SemaphoreTable semaphoresOf(const Variant &variant, int tp) {
  try {
    return {variant, tp};
  } catch (const FaultError &error) {
    throw Violation(error.fault.step, error.what());
  }
}

/// For each wait, the signals that bring its counters to the values that it waits for.
Releases findReleases(const Variant &variant, int tp) {
  const SemaphoreTable table = semaphoresOf(variant, tp);
  const int count = static_cast<int>(variant.steps.size());
  std::map<std::pair<int, int>, std::vector<int>> signalsByCounter;
  for (int step = 0; step < count; ++step)
    if (std::holds_alternative<Signal>(variant.steps[step].operation))
      for (const SemaphoreTable::Entry &entry : table.entriesOf(step))
        signalsByCounter[{tp - entry.distance, entry.lane}].push_back(step);

  Releases releases(count);
  for (int step = 0; step < count; ++step)
    if (std::holds_alternative<Wait>(variant.steps[step].operation))
      for (const SemaphoreTable::Entry &entry : table.entriesOf(step))
        releases[step].push_back(
            {signalsByCounter[{entry.distance, entry.lane}][entry.ordinal - 1], entry.distance});
  return releases;
}

/// Runs the steps on in-order queues for as long as any can advance. `queueOf` maps a lane to its
/// queue. Since ranks are alike, a step that one of them gets to run, all of them do.
///
/// A fused group advances as its members would one by one. Its launch holds up no queue, and
/// an announcement does not depend on a later member's in-kernel wait.
void requireProgress(const Variant &variant, const Releases &releases, int (*queueOf)(int lane),
                     const char *verdict) {
  const int count = static_cast<int>(variant.steps.size());
  std::array<std::vector<int>, maxLanes> queues;
  for (int step = count - 1; step >= 0; --step)
    queues[queueOf(variant.steps[step].lane)].push_back(step);

  std::vector<bool> finished(count);
  const auto isFinished = [&](int step) -> bool { return finished[step]; };
  const auto canRun = [&](int step) {
    return std::ranges::all_of(variant.steps[step].after, isFinished) &&
           std::ranges::all_of(releases[step], isFinished, &Release::step);
  };
  for (bool advanced = true; advanced;) {
    advanced = false;
    for (std::vector<int> &queue : queues)
      for (; !queue.empty() && canRun(queue.back()); queue.pop_back())
        finished[queue.back()] = advanced = true;
  }

  // Only a wait can depend on a later step, so the first step that is stuck is one.
  for (int step = 0; step < count; ++step)
    for (const Release &release : releases[step])
      if (!finished[release.step])
        throw Violation::between(step, release.step, verdict, ": rank 0 waits for ",
                                 describeStep(variant, release.step), " on rank ", release.distance,
                                 ", which is itself held up by a wait");
}

} // namespace

Ordering::Ordering(const Variant &variant, int tp)
    : variant(variant), tp(tp), atCallEnd(slot(tp, 0), nothingKnown) {
  const Releases releases = findReleases(variant, tp);
  requireProgress(variant, releases, [](int lane) { return lane; }, "deadlock");
  requireProgress(
      variant, releases, [](int /*lane*/) { return 0; },
      "deadlock when lanes share a hardware queue");

  Clock begun = atCallEnd;
  std::fill_n(begun.begin(), maxLanes, callBegun);
  std::vector<Clock> lanes(maxLanes, begun);
  std::vector<Clock> atFinish;
  int beforeKernel = callBegun;
  // The stages of a multi-GEMM kernel keep their order wherever it shows.
  std::vector<bool> mayOverlap(variant.steps.size());
  for (const FusedGroup &group : fusedGroupsOf(variant))
    for (const int member : std::span(group.steps).subspan(1))
      mayOverlap[member] = !group.isMultiGemm;
  for (const Step &step : variant.steps) {
    const int index = static_cast<int>(atStart.size());
    Clock &clock = lanes[step.lane];
    const auto barrierIfCollective = [&] {
      if (!std::holds_alternative<Collective>(step.operation))
        return;
      const Clock arriving = clock;
      for (int distance = 1; distance < tp; ++distance)
        learn(clock, arriving, distance);
    };
    for (const int earlier : step.after)
      learn(clock, atFinish[earlier], 0);
    for (const Release &release : releases[index])
      learn(clock, atFinish[release.step], release.distance);
    barrierIfCollective();
    atStart.push_back(clock);
    if (isGemm(step.operation)) {
      // A member of a fused group starts after the waits of earlier members, but may overlap them.
      int &lastFinished = atStart.back()[slot(0, computeLane)];
      if (mayOverlap[index])
        lastFinished = beforeKernel;
      else
        beforeKernel = lastFinished;
    }
    clock[slot(0, step.lane)] = index;
    barrierIfCollective();
    atFinish.push_back(clock);
  }
  for (const Clock &clock : lanes)
    learn(atCallEnd, clock, 0);
}

void Ordering::learn(Clock &clock, const Clock &theirs, int distance) {
  const size_t shift = slot(distance, 0);
  const size_t beforeWrap = clock.size() - shift;
  for (size_t index = 0; index < beforeWrap; ++index)
    clock[index + shift] = std::max(clock[index + shift], theirs[index]);
  for (size_t index = 0; index < shift; ++index)
    clock[index] = std::max(clock[index], theirs[index + beforeWrap]);
}

bool Ordering::peerHasBegun(int step, int distance) const {
  return atStart[step][slot(distance, computeLane)] >= callBegun;
}

bool Ordering::peerOutlasts(int step, int distance) const {
  return atCallEnd[slot(tp - distance, variant.steps[step].lane)] >= step;
}

} // namespace tpo::plan::check
