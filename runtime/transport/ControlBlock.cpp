#include "transport/ControlBlock.h"

#include <cstring>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace tpo::runtime {

Cause Cause::of(const Error &error, int origin) {
  Cause cause{error.kind(), origin};
  std::string_view(error.what()).copy(cause.text.data(), cause.text.size());
  return cause;
}

std::string_view Cause::message() const { return {text.data(), strnlen(text.data(), text.size())}; }

// std::atomic::wait has no timeout, and does not reach other processes.
void Bell::ring() {
  if (!hasSleeper)
    return;
  ++rings;
  syscall(SYS_futex, addressOf(rings), FUTEX_WAKE, 1, nullptr, nullptr, 0);
}

void Bell::sleep(uint32_t heard, std::chrono::nanoseconds timeout) {
  const auto seconds = std::chrono::floor<std::chrono::seconds>(timeout);
  const timespec limit{seconds.count(), (timeout - seconds).count()};
  syscall(SYS_futex, addressOf(rings), FUTEX_WAIT, heard, &limit, nullptr, 0);
}

ControlBlock::ControlBlock() {
  for (auto *table : {&enqueued, &enqueuedReadyFlags})
    for (auto &channel : *table)
      for (std::atomic<uint32_t> &count : channel)
        count.store(initialCount, std::memory_order_relaxed);
}

Seal ControlBlock::seal() { return {addressOf(isBroken), addressOf(callsEnded), addressOf(mark)}; }

std::shared_ptr<ControlBlock> pinControlBlock(Device &device,
                                              const std::shared_ptr<ControlBlock> &controlBlock) {
  return {device.pin({controlBlock, reinterpret_cast<std::byte *>(controlBlock.get())},
                     sizeof(ControlBlock)),
          controlBlock.get()};
}

} // namespace tpo::runtime
