// How the edges into and out of a fused GEMM become counters on the device.
#pragma once

#include "core/Device.h"
#include "plan/Binding.h"
#include "plan/Fusion.h"

#include <utility>

namespace tpo::runtime {

/// The fused groups of one variant that a rank's kernels can run as one. The members of any other
/// group are ordinary steps.
struct FusedSteps {
  static constexpr int none = -1;

  struct Role {
    /// For a member: its group, and its place there.
    int group = none;
    int member = 0;
    /// The first member launches the kernel. On a shared GPU a gated group's last member does, once
    /// all its gates are enqueued: a kernel that already spun could block a call of the very rank
    /// that it waits for, if that call loads code.
    bool launches = false;
    /// For a step that a gate waits for: counts from 1 within its lane and the call.
    uint32_t gateOrdinal = 0;
  };

  FusedSteps(const plan::Binding &binding, const Kernels &kernels);
  /// With no groups.
  explicit FusedSteps(size_t steps) : roles(steps) {}

  /// Whether only the kernel itself can tell that the step has ended.
  [[nodiscard]] bool isAnnounced(size_t step) const {
    const Role &role = roles[step];
    return role.group != none && std::cmp_not_equal(step, groups[role.group].steps.back());
  }

  std::vector<plan::FusedGroup> groups;
  /// For each step.
  std::vector<Role> roles;
  std::array<uint32_t, plan::maxLanes> gatesPerLane{};
};

/// A rank's own counters for them. Like those between ranks, they only count up.
class FusionCounters {
public:
  explicit FusionCounters(Device &device);

  /// The gate that `ordinal` of `lane` opens in this call.
  [[nodiscard]] CounterValue gate(int lane, uint32_t ordinal) const {
    return {counter(lane), counts[lane] + ordinal};
  }
  void finishCall(int lane, uint32_t gates) { counts[lane] += gates; }

  [[nodiscard]] uint32_t *announcement(int member) const {
    return counter(plan::maxLanes + member);
  }
  /// Notes that a kernel will add `amount`, and returns what the counter then reaches.
  uint32_t expectAnnouncement(int member, uint32_t amount) {
    return counts[plan::maxLanes + member] += amount;
  }

private:
  /// Each has a cache line to itself, since some are polled while others are added to.
  static constexpr size_t stride = 32;

  [[nodiscard]] uint32_t *counter(int index) const {
    return reinterpret_cast<uint32_t *>(memory.get()) + (index * stride);
  }

  std::array<uint32_t, plan::maxLanes + plan::Gemm::maxGroupSize> counts{};
  Memory memory;
};

} // namespace tpo::runtime
