#include "core/Group.h"

#include "transport/Watchdog.h"

namespace tpo::runtime {

Group::Group(int rank, int size, std::shared_ptr<Device> owner, std::unique_ptr<Transport> link,
             int reservedSms)
    : rank(rank), size(size), reservedSms(reservedSms), device(std::move(owner)),
      fusionCounters(*device), transport(std::move(link)), watchdog(transport->watchdog()),
      sent(static_cast<size_t>(size) * plan::maxLanes, initialCount), setAside(sent), raised(sent) {
}

void Group::callRoll(const Claim &claim) {
  if (std::optional<Error> error = failure())
    throw std::move(*error);
  if (watchdog)
    runtime::callRoll(*watchdog, claim);
}

void Group::barrier() {
  try {
    callRoll({Claim::Kind::Barrier});
  } catch (const Error &error) {
    fail(error);
    throw failure().value_or(error);
  }
}

void Group::noteCall(bool isBackward, size_t call) {
  if (watchdog)
    watchdog->step = {isBackward, call};
}

void Group::noteStep(size_t step) {
  if (watchdog)
    watchdog->step.step = step;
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
}

std::optional<Error> Group::failure() const { return watchdog ? watchdog->failure() : ownFailure; }

} // namespace tpo::runtime
