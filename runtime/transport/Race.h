#pragma once

#include <optional>

namespace tpo::runtime {

/// One all-gather's time by each transport, and what follows from it.
struct Race {
  /// Copies take no SMs, which is worth a quarter of their time.
  [[nodiscard]] bool favoursNccl() const { return peerMicros > 1.25 * ncclMicros; }
  /// By more than a busy moment explains.
  [[nodiscard]] bool isPeerFarSlower() const { return peerMicros > 2 * ncclMicros; }

  /// The two add in different orders, so a machine keeps its first choice, `cached`, unless its
  /// peer link has since gone bad. A group always keeps the one that it `inherits`, for which its
  /// plans were compiled and tried.
  [[nodiscard]] bool choosesNccl(bool cached, std::optional<bool> inherits) const {
    return inherits.value_or(cached || isPeerFarSlower());
  }

  double peerMicros = 0;
  double ncclMicros = 0;
};

} // namespace tpo::runtime
