#include "executor/Group.h"

#include "support/Digest.h"
#include "transport/watchdog/Watchdog.h"

namespace tpo::runtime {

Group::Group(int rank, int size, std::shared_ptr<Device> owner, std::unique_ptr<Transport> link,
             int reservedSms, std::unique_ptr<Transport> ncclBeside)
    : rank(rank), size(size), reservedSms(reservedSms), device(std::move(owner)),
      fusionCounters(*device), transport(std::move(link)), watchdog(transport->watchdog()),
      nccl(std::move(ncclBeside)), sent(static_cast<size_t>(size) * plan::maxLanes, initialCount),
      setAside(sent), raised(sent) {}

void Group::checkLaunch(Claim claim) {
  Group *caller = this;
  for (;; caller = caller->leader.get()) {
    if (std::optional<Error> error = caller->failure())
      throw std::move(*error);
    if (!caller->leader)
      break;
    // One plan must not pass for itself on another group's memory.
    claim.planDigest =
        Digest().add(claim.planDigest).add(caller->transport->sharedArena().size()).value();
  }
  std::tie(claim.caller, claim.content) = caller->tag;
  if (caller->watchdog)
    runtime::checkLaunch(*caller->watchdog, claim);
}

void Group::follow(std::shared_ptr<Group> next) {
  if (next->rank != rank || next->size != size)
    throw Error(ErrorKind::InvalidArgument, "the leader is rank ", next->rank, " of ", next->size,
                ", but this is rank ", rank, " of ", size, "; pass a group of the same ranks");
  if (next.get() == this || next->leader)
    throw Error(ErrorKind::InvalidArgument,
                "the leader must be another group, which compares its launches itself");
  leader = std::move(next);
}

void Group::barrier() {
  try {
    checkLaunch({Claim::Kind::Barrier});
  } catch (const Error &error) {
    fail(error);
    throw failure().value_or(error);
  }
}

void Group::runTrial(uint64_t subject, const std::function<void()> &trial) {
  const auto launches = [&] {
    return watchdog ? watchdog->roster().own().notice.launches.load() : 0;
  };
  const uint64_t launchesBefore = launches();
  const auto callersTag = std::exchange(tag, {});
  try {
    checkLaunch({Claim::Kind::Trial, subject});
    trial();
  } catch (const Error &error) {
    fail(error);
    throw failure().value_or(error);
  }
  tag = callersTag;
  if (watchdog)
    watchdog->ownLaunches += launches() - launchesBefore;
}

std::vector<uint64_t> Group::exchange(uint64_t word) {
  return watchdog ? exchangeWords(*watchdog, word) : std::vector{word};
}

void Group::synchronize() {
  try {
    device->synchronize();
  } catch (const Error &error) {
    fail(error);
  }
  if (std::optional<Error> error = failure())
    throw std::move(*error);
}

void Group::noteCall(bool isBackward, size_t call) {
  if (watchdog)
    watchdog->step = {isBackward, call};
}

void Group::noteStep(size_t step) {
  if (watchdog)
    watchdog->step.step = step;
}

uint32_t Group::markOf(size_t step) const {
  return watchdog ? StepMark{watchdog->step.isBackward, watchdog->step.call, step}.encode() : 0;
}

const uint32_t *Group::abortFlag() const {
  return watchdog ? addressOf(watchdog->roster().own().isReleased) : nullptr;
}

void Group::seal(std::span<const std::span<std::byte>> results) {
  if (watchdog && size > 1)
    device->seal(results, watchdog->roster().own().seal());
}

void Group::beginCapture() {
  sent.swap(setAside);
  std::ranges::fill(sent, initialCount);
  transport->beginCapture();
}

void Group::endCapture() {
  sent.swap(setAside);
  transport->endCapture();
}

void Group::fail(const Error &cause) {
  if (watchdog)
    watchdog->fail(cause);
  else if (!ownFailure)
    ownFailure = cause;
  if (leader)
    leader->fail(cause);
}

std::optional<Error> Group::failure() const { return watchdog ? watchdog->failure() : ownFailure; }

} // namespace tpo::runtime
