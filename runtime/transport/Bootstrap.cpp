#include "transport/Bootstrap.h"

#include "support/Digest.h"
#include "support/Posix.h"
#include "transport/ControlBlock.h"
#include "transport/nccl/Settings.h"

#include <climits>
#include <fstream>

namespace tpo::runtime {
namespace {

std::string bootId() {
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  return boot;
}

/// As NCCL tells hosts apart, so that its override holds for both.
std::string hostName() {
  if (const std::optional<std::string> given = readNcclSetting("NCCL_HOSTID"))
    return *given;
  std::array<char, HOST_NAME_MAX + 1> name{};
  gethostname(name.data(), HOST_NAME_MAX);
  return name.data() + bootId();
}

std::optional<Error> errorOf(const std::function<void()> &action) {
  try {
    action();
    return std::nullopt;
  } catch (const Error &error) {
    return error;
  } catch (const std::bad_alloc &) {
    return Error(ErrorKind::OutOfMemory, "the host is out of memory");
  } catch (const std::exception &error) {
    return Error(ErrorKind::Device, error.what());
  }
}

} // namespace

Place Place::ofThisProcess(const DeviceId &device) {
  // Containers can give two processes one id, and a fork gives them one token.
  static const uint64_t token = randomToken();
  return {Digest().add(hostName()).value(), token + static_cast<uint64_t>(getpid()), device,
          Digest().add(bootId()).value()};
}

// A year is long enough, and keeps the clock's arithmetic from overflowing.
std::chrono::milliseconds deadlineOf(const tpo_group_options_t &options) {
  using std::chrono::milliseconds;
  if (options.deadline_ms <= 0)
    return std::chrono::minutes(10);
  return std::min<milliseconds>(milliseconds(options.deadline_ms), std::chrono::years(1));
}

void Bootstrap::allGather(const void *mine, void *everyone, size_t bytes) const {
  if (size > 1 && options.all_gather(options.all_gather_context, mine, everyone, bytes) != 0)
    throw BootstrapError(ErrorKind::InvalidArgument, "the all_gather callback failed on rank ",
                         rank);
}

void Bootstrap::together(const std::function<void()> &action) const {
  struct Outcome {
    bool hasFailed = false;
    Cause cause;
  };
  std::optional<Error> error = errorOf(action);
  const auto outcomes = allGather(error ? Outcome{true, Cause::of(*error, rank)} : Outcome{});
  if (error)
    throw std::move(*error);
  for (const auto &[hasFailed, cause] : outcomes)
    if (hasFailed)
      throw Error(cause.kind, "on rank ", cause.origin, ", ", cause.message());
}

} // namespace tpo::runtime
