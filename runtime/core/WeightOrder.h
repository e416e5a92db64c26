#pragma once

#include "plan/Plan.h"

#include <span>

namespace tpo::runtime {

/// The order in which the GEMMs of a forward pass read their weights.
class WeightOrder {
public:
  WeightOrder(const plan::Plan &plan, int rank);

  /// The one of `weights` that follows the plan's weight `index`. Empty if none does.
  [[nodiscard]] std::span<const std::byte> after(int index, const void *const *weights) const {
    const auto [next, bytes] = successors[index];
    return {bytes > 0 ? static_cast<const std::byte *>(weights[next]) : nullptr, bytes};
  }

private:
  struct Successor {
    int index = 0;
    size_t bytes = 0;
  };

  std::vector<Successor> successors;
};

} // namespace tpo::runtime
