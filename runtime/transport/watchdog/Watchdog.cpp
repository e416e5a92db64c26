#include "transport/watchdog/Watchdog.h"

#include "plan/Limits.h"
#include "transport/watchdog/Interrupts.h"

#include <algorithm>

namespace tpo::runtime {

using namespace std::chrono_literals;
using std::chrono::milliseconds;
using State = Notice::State;

namespace {

constexpr uint32_t markedSteps = plan::limits::steps;
constexpr uint32_t markedCalls = plan::limits::listLength;
static_assert(uint64_t{2} * markedSteps * markedCalls <= StepMark::inNccl);

/// Peers are usually microseconds apart, which is less than a sleep costs.
constexpr int yieldsBeforeSleep = 100;
/// A peer may finish its last call and exit while this rank is still finishing the same one.
constexpr milliseconds departureGrace = 500ms;
/// How long past the deadline a rank leaves the report of a stall to one that knows its cause.
constexpr milliseconds reportGrace = 1s;
/// The same for a rank whose device cannot say what it waits for. A peer's may take seconds to.
constexpr milliseconds silenceGrace = 4s;

} // namespace

StepMark StepMark::decode(uint32_t word) {
  const uint32_t calls = (word - 1) / markedSteps;
  return {calls >= markedCalls, calls % markedCalls, (word - 1) % markedSteps};
}

uint32_t StepMark::encode() const {
  const size_t calls = (isBackward ? markedCalls : 0) + std::min<size_t>(call, markedCalls - 2);
  return static_cast<uint32_t>((calls * markedSteps) + step + 1);
}

std::string StepMark::describe() const {
  return concat(isBackward ? "backward call " : "call ", call, " of the plan, step ", step);
}

std::string describeRows(plan::Range tokens) {
  return tokens.count == 0 ? "no rows" : concat("rows ", tokens.begin, "-", tokens.end() - 1);
}

Watchdog::Watchdog(std::shared_ptr<Roster> roster, Hooks hooks)
    : members(std::move(roster)), controlBlock(members->own()), hooks(std::move(hooks)),
      thread([this] { watch(); }) {}

Watchdog::~Watchdog() {
  {
    const std::scoped_lock lock(mutex);
    isStopping = true;
  }
  wake.notify_all();
  thread.join();
  observe();
  State present = State::Present;
  controlBlock.notice.state.compare_exchange_strong(present, State::Left);
  members->publish();
}

void Watchdog::setDeadline(milliseconds limit) {
  deadline = limit;
  wake.notify_one();
}

void Watchdog::watchNccl(NcclHooks communicator) {
  nccl = std::move(communicator);
  hasNccl = true;
}

void Watchdog::record(const Cause &cause) {
  const std::scoped_lock lock(mutex);
  if (controlBlock.notice.state == State::Failed)
    return;
  controlBlock.notice.cause = cause;
  controlBlock.notice.state = State::Failed;
  controlBlock.isBroken = 1;
  controlBlock.bell.ring();
  members->publish();
  wake.notify_one();
}

void Watchdog::fail(const Error &error) {
  if (!failure())
    record(Cause::of(error, members->rank));
}

std::optional<Error> Watchdog::failure() {
  if (!controlBlock.isBroken)
    return std::nullopt;
  for (int member = 0; member < members->size(); ++member)
    if (const Notice &notice = members->controlBlockOf(member).notice;
        notice.state == State::Failed) {
      record(notice.cause);
      break;
    }
  const Cause &cause = controlBlock.notice.cause;
  if (cause.origin == members->rank)
    return Error(cause.kind, cause.message());
  return Error(cause.kind, "rank ", members->rank, " stopped after an error on rank ", cause.origin,
               ": ", cause.message());
}

const char *Watchdog::departureOf(int peer) const {
  // In this order, since a peer says that it leaves before it vanishes.
  const bool hasVanished = members->hasVanished(peer);
  if (members->controlBlockOf(peer).notice.state == State::Left)
    return "has left the group";
  return hasVanished ? "has died" : nullptr;
}

int Watchdog::laggard() const {
  const auto progressOf = [&](int peer) {
    return members->controlBlockOf(peer).notice.progress.load();
  };
  int last = (members->rank + 1) % members->size();
  for (int peer = 0; peer < members->size(); ++peer)
    if (peer != members->rank && progressOf(peer).isBehind(progressOf(last)))
      last = peer;
  return last;
}

void Watchdog::awaitPatiently(int peer, const char *what, const std::function<bool()> &isReady) {
  if (!isReady())
    awaitSlowly(peer, what, isReady, reportGrace);
}

void Watchdog::awaitSlowly(int peer, const char *what, const std::function<bool()> &isReady,
                           milliseconds grace) {
  for (int turn = 0; turn < yieldsBeforeSleep; ++turn) {
    std::this_thread::yield();
    if (isReady())
      return;
  }
  const Clock::time_point start = Clock::now();
  const milliseconds limit = deadline;
  for (const Clock::time_point end = start + limit + grace;;) {
    // What the peer did before it went counts, so look at that last.
    const char *departure = departureOf(peer);
    const Clock::duration left = end - Clock::now();
    if (isReady())
      return;
    if (std::optional<Error> error = failure())
      throw std::move(*error);
    if (departure)
      throw PeerError(peer, "rank ", members->rank, " needs ", what, " from rank ", peer,
                      ", which ", departure);
    if (isInterrupted(start))
      throw PeerError(peer, "rank ", members->rank, " was interrupted while it waited for ", what,
                      " from rank ", peer);
    if (left <= 0s) {
      const int last = laggard();
      const bool isHeldUp = members->controlBlockOf(last).notice.progress.load().isBehind(
          members->controlBlockOf(peer).notice.progress);
      throw PeerError(peer, "rank ", members->rank, " waited ", limit.count(), " ms for ", what,
                      " from rank ", peer,
                      isHeldUp ? concat(", and rank ", last, " is furthest behind") : "",
                      "; every rank must launch the same batches in the same order");
    }
    controlBlock.bell.sleepUnless([&] { return isReady() || controlBlock.isBroken; },
                                  std::min<Clock::duration>(left, pollPeriod()));
  }
}

void Watchdog::explain(const Error &symptom) {
  for (const Clock::time_point end = Clock::now() + departureGrace;
       !controlBlock.isBroken && Clock::now() < end; std::this_thread::sleep_for(1ms))
    for (int peer = 0; peer < members->size(); ++peer)
      if (const char *departure = departureOf(peer))
        throw PeerError(peer, "rank ", members->rank, " needs rows from rank ", peer, ", which ",
                        departure);
  throw Error(symptom.kind(), step.describe(), ": on rank ", members->rank, ", ", symptom.what());
}

milliseconds Watchdog::pollPeriod() const { return std::clamp(deadline.load() / 16, 1ms, 50ms); }

bool Watchdog::nap(milliseconds length) {
  std::unique_lock lock(mutex);
  if (!isStopping)
    wake.wait_for(lock, length);
  return !isStopping;
}

void Watchdog::addNccl(Observation &observation) const {
  const uint32_t word = controlBlock.mark;
  const uint32_t mark = word & ~StepMark::inNccl;
  observation.steps += mark;
  if ((observation.readyFlagMark & StepMark::inNccl) != 0)
    observation.readyFlagMark = 0;
  if (observation.pendingMark != 0 || observation.readyFlagMark != 0)
    return;
  observation.pendingMark = word != mark ? mark : callsNcclAt.load();
  observation.isInNccl = observation.pendingMark != 0;
}

Watchdog::Observation Watchdog::observe() {
  Observation observation = hooks.observe();
  if (hasNccl)
    addNccl(observation);
  const Progress progress{controlBlock.callsEnded, observation.steps};
  if (controlBlock.notice.progress.exchange(progress) != progress)
    members->publish();
  return observation;
}

// What a rank had enqueued when it died is lost, and its last notice may be a step ahead of that.
bool Watchdog::isHeldUpBy(int departed) const {
  const Notice &notice = members->controlBlockOf(departed).notice;
  Progress theirs = notice.progress;
  const Progress own = controlBlock.notice.progress;
  if (notice.state != State::Left)
    theirs.steps = own.steps;
  return !own.isBehind(theirs);
}

void Watchdog::lookAtReadyFlags(const Observation &stall, Clock::duration length) {
  // Half way, so that at the deadline every rank knows where the others stand.
  if (!look.valid() && length >= deadline.load() / (hasLookedAtReadyFlags ? 1 : 2)) {
    look = std::async(std::launch::async, hooks.findAwaitedRows);
    isLookStale = false;
  }
  if (!look.valid() || look.wait_for(pollPeriod()) != std::future_status::ready)
    return;
  const std::optional<AwaitedRows> seen = look.get();
  if (isLookStale)
    return;
  hasLookedAtReadyFlags = true;
  awaited = seen;
  // The device has not come to the waits of a later function.
  const auto functionOf = [](uint32_t mark) { return (mark - 1) / markedSteps; };
  const bool isThere = awaited && functionOf(awaited->mark) == functionOf(stall.readyFlagMark);
  controlBlock.notice.stalledAt = isThere ? awaited->ordinal : 0;
}

bool Watchdog::isLast() const {
  const Progress own = controlBlock.notice.progress;
  bool isBehind = false;
  for (int peer = 0; peer < members->size(); ++peer) {
    const Progress theirs = members->controlBlockOf(peer).notice.progress;
    if (theirs.isBehind(own))
      return false;
    isBehind = isBehind || own.isBehind(theirs);
  }
  return isBehind;
}

// NCCL cannot say whom it waits for, nor whether it waits at all.
std::string Watchdog::describeCulprit(const Observation &stall) const {
  const int last = laggard();
  if (!stall.isInNccl ||
      members->controlBlockOf(last).notice.progress.load().isBehind(controlBlock.notice.progress))
    return concat("for rows from rank ", last, ", which is furthest behind");
  if (isLast())
    return concat("in or after a call of NCCL, and rank ", members->rank, " is furthest behind");
  return "in a call of NCCL that all ranks have come to; check the network, with NCCL_DEBUG=WARN";
}

// One rank that stalls soon has all the others wait for each other, and waits for them itself. But
// a signal comes before its wait, so the earliest wait of the whole group is for that very rank.
bool Watchdog::knowsBest(const Observation &stall) const {
  if (stall.isInNccl && isLast())
    return false;
  const uint64_t own = controlBlock.notice.stalledAt;
  for (int peer = 0; peer < members->size(); ++peer)
    if (const uint64_t theirs = members->controlBlockOf(peer).notice.stalledAt;
        theirs != 0 && (own == 0 || theirs < own))
      return false;
  return own != 0 || stall.pendingMark != 0;
}

void Watchdog::judgeStall(const Observation &stall, Clock::time_point start) {
  const milliseconds limit = deadline;
  const Clock::duration length = Clock::now() - start;
  if (length < std::min(limit, departureGrace))
    return;
  const auto failAt = [&](uint32_t where, const auto &...pieces) {
    fail(Error(ErrorKind::Timeout, StepMark::decode(where).describe(), ": the GPU of rank ",
               members->rank, pieces...));
  };
  const uint32_t mark = stall.pendingMark != 0 ? stall.pendingMark : stall.readyFlagMark;
  for (int peer = 0; peer < members->size(); ++peer)
    if (const char *departure = departureOf(peer); departure && isHeldUpBy(peer))
      return failAt(mark, " needs rows from rank ", peer, ", which ", departure);
  if (isInterrupted(start))
    return failAt(mark, " was interrupted while it waited");
  // A death breaks NCCL's connections too, so that comes first.
  if (const auto error = stall.isInNccl ? nccl.findError() : std::nullopt)
    return fail(Error(ErrorKind::Device, StepMark::decode(mark).describe(), ": on rank ",
                      members->rank, ", NCCL has failed: ", *error));
  if (stall.pendingMark == 0)
    lookAtReadyFlags(stall, length);
  if (length < limit + (knowsBest(stall) ? 0ms : reportGrace))
    return;
  if (stall.pendingMark != 0)
    failAt(stall.pendingMark, " waited ", limit.count(), " ms ", describeCulprit(stall));
  else if (awaited && !look.valid())
    failAt(awaited->mark, " waited ", limit.count(), " ms for ",
           awaited->tokens.count > 0 ? describeRows(awaited->tokens) : "a signal of no rows",
           " from rank ", awaited->count.peer);
  else if (length >= limit + silenceGrace)
    failAt(stall.readyFlagMark, " stood still for ", limit.count(),
           " ms; CUDA blocks a launch under a debugger or a profiler, and while another thread "
           "loads code; compile with --strategy pipelined, or load that code beforehand");
}

void Watchdog::orFail(const std::function<void()> &askDevice) {
  try {
    askDevice();
  } catch (const std::exception &error) {
    fail(Error(ErrorKind::Device, "the GPU of rank ", members->rank,
               " has stalled, and cannot be asked why: ", error.what()));
  }
}

void Watchdog::release() {
  members->awaitAcknowledgements();
  controlBlock.isReleased = 1;
  const auto repeat = [this](const std::function<void()> &hook) {
    do
      orFail(hook);
    while (nap(1ms));
  };
  std::jthread onDevice;
  if (hooks.releaseOnDevice)
    onDevice = std::jthread([&] {
      if (look.valid())
        look.wait();
      repeat(hooks.releaseOnDevice);
    });
  repeat([this] {
    if (hasNccl)
      nccl.abort();
    hooks.release();
  });
}

void Watchdog::watch() {
  std::pair<Observation, Progress> last;
  Clock::time_point lastChange = Clock::now();
  while (!failure() && nap(pollPeriod())) {
    const Observation observation = observe();
    if (const std::pair now(observation, controlBlock.notice.progress.load()); now != last) {
      last = now;
      lastChange = Clock::now();
      hasLookedAtReadyFlags = false;
      isLookStale = true;
      awaited.reset();
      controlBlock.notice.stalledAt = 0;
    } else if (observation.pendingMark != 0 || observation.readyFlagMark != 0) {
      orFail([&] { judgeStall(observation, lastChange); });
    }
  }
  if (failure())
    release();
}

} // namespace tpo::runtime
