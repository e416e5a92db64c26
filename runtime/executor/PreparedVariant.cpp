#include "executor/PreparedVariant.h"

#include "kernels/reduce_add_norm/SummedInboxes.h"
#include "plan/serial/SerialPlan.h"

#include <map>

namespace tpo::runtime {

using namespace plan;

namespace {

/// A wait follows all signals up to the last one that it waits for. Were it held up for ever, the
/// peer would then be held up at a wait for a signal that is listed earlier still, and so on, which
/// cannot be. A collective is both a signal and a wait.
std::vector<std::vector<int>> ownSignalsOf(const Variant &variant, int tp) {
  using LatestByLane = std::array<int, maxLanes>;
  constexpr int none = -1;
  LatestByLane latest;
  latest.fill(none);
  // By flag and distance: the signal, and the latest on each lane at that point.
  std::map<std::pair<int, int>, std::pair<int, LatestByLane>> raised;

  std::vector<std::vector<int>> signals(variant.steps.size());
  for (int index = 0; index < std::ssize(variant.steps); ++index) {
    const Step &step = variant.steps[index];
    const auto follow = [&](const LatestByLane &steps) {
      for (int lane = 0; lane < maxLanes; ++lane)
        if (lane != step.lane && steps[lane] != none)
          signals[index].push_back(steps[lane]);
    };
    if (const auto *signal = std::get_if<Signal>(&step.operation)) {
      latest[step.lane] = index;
      for (const int distance : signal->peers)
        raised[{signal->flag, distance}] = {index, latest};
    } else if (const auto *wait = std::get_if<Wait>(&step.operation)) {
      std::pair last(none, latest);
      for (const int distance : wait->peers)
        last = std::max(last, raised.at({wait->flag, tp - distance}));
      follow(last.second);
    } else if (std::holds_alternative<Collective>(step.operation)) {
      follow(latest);
      latest[step.lane] = index;
    }
  }
  return signals;
}

/// Every rank makes the same sends, so a rank's own stand for its peers'.
std::vector<std::optional<Rows>> awaitedRowsOf(const Variant &variant) {
  std::array<std::optional<Rows>, maxLanes> lastSent;
  std::map<int, std::optional<Rows>> byFlag;
  for (const Step &step : variant.steps) {
    if (std::holds_alternative<Send>(step.operation))
      lastSent[step.lane] = step.rows;
    if (const auto *signal = std::get_if<Signal>(&step.operation))
      byFlag[signal->flag] = lastSent[step.lane];
  }
  std::vector<std::optional<Rows>> rows;
  for (const Step &step : variant.steps) {
    const auto *wait = std::get_if<Wait>(&step.operation);
    rows.push_back(wait ? byFlag[wait->flag] : step.rows);
  }
  return rows;
}

} // namespace

PreparedVariant::PreparedVariant(const Binding &binding, const Kernels &kernels, Ordering ordering,
                                 DirectSupport support)
    : direct(directKernelsOf(binding.plan, binding.function, binding.variant, support)),
      semaphores(binding.variant, binding.plan.tp),
      fused(ordering == Ordering::Explicit
                ? FusedSteps(binding.variant.steps.size())
                : FusedSteps(binding, kernels, ordering == Ordering::Polled)),
      ownSignals(binding.variant.steps.size()), awaitedRows(awaitedRowsOf(binding.variant)),
      isAwaited(ownSignals.size()), isSerial(plan::isSerial(binding.variant)),
      isSummedByNccl(kernels::findSummedInboxes(binding.plan, binding.function, binding.variant)) {
  for (const Step &step : binding.variant.steps) {
    const auto whole = collectiveOf(binding.function, binding.variant, step, binding.plan.tp);
    const bool isNccls =
        whole && (whole->kind == CollectiveKind::AllGather || isSummedByNccl[whole->destination]);
    ncclCollectives.push_back(isNccls ? whole : std::nullopt);
  }
  if (!direct.empty())
    return;
  if (ordering == Ordering::Explicit)
    ownSignals = ownSignalsOf(binding.variant, binding.plan.tp);
  for (size_t index = 0; index < isAwaited.size(); ++index) {
    const Step &step = binding.variant.steps[index];
    for (const int earlier : step.after)
      if (fused.roles[index].member == 0 && !fused.isAnnounced(earlier))
        isAwaited[earlier] = true;
    for (const int signal : ownSignals[index])
      isAwaited[signal] = true;
    if (step.lane != computeLane && !fused.roles[index].isAbsorbed &&
        std::ranges::count(sideLanes, step.lane) == 0)
      sideLanes.push_back(step.lane);
  }
}

} // namespace tpo::runtime
