#pragma once

#include "device/Device.h"
#include "tpo/tpo.h"

#include <chrono>
#include <functional>

namespace tpo::runtime {

/// The engine's all-gather has failed, so the ranks can agree on nothing more.
struct BootstrapError : Error {
  using Error::Error;
};

/// Where a rank runs.
struct Place {
  uint64_t host = 0;
  uint64_t process = 0;
  DeviceId device{};
  /// The same for containers on one machine, which count as hosts of their own.
  uint64_t kernel = 0;

  static Place ofThisProcess(const DeviceId &device);
};

/// How long a rank waits for a peer.
std::chrono::milliseconds deadlineOf(const tpo_group_options_t &options);

/// A group's start-up, over the engine's all-gather. All ranks make the same calls on it.
class Bootstrap {
public:
  explicit Bootstrap(const tpo_group_options_t &options)
      : rank(options.rank), size(options.size), options(options) {}

  template <typename Item>
  [[nodiscard]] std::vector<Item> allGather(const Item &mine) const {
    static_assert(std::is_trivially_copyable_v<Item>);
    std::vector<Item> everyone(size, mine);
    allGather(&mine, everyone.data(), sizeof(Item));
    return everyone;
  }

  /// Runs `action`, which must not use this object, and waits for all ranks. If it throws on one of
  /// them, this throws `Error` on all, so that none is left waiting.
  void together(const std::function<void()> &action) const;

  const int rank;
  const int size;

private:
  void allGather(const void *mine, void *everyone, size_t bytes) const;

  const tpo_group_options_t &options;
};

} // namespace tpo::runtime
