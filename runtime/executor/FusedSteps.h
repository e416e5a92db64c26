// How the edges into and out of a fused kernel become counters on the device.
#pragma once

#include "device/Device.h"
#include "plan/fusion/FusedTiles.h"
#include "plan/fusion/Fusion.h"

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
    /// The group whose kernel is launched just before this step. That is its first member. On a
    /// shared GPU it is as late as can be: a kernel that already spun could block a call of the
    /// very rank that it waits for, if that call loads code.
    int launches = none;
    /// For a step that a gate waits for: counts from 1 within its lane and the call.
    uint32_t gateOrdinal = 0;
    /// For a later member: the steps that it must wait for, and earlier members need not.
    std::vector<int> gates;
    /// The members whose announcements it waits for.
    std::vector<int> announcers;

    /// For a signal or a wait; see `plan::findSignalsOfRows`.
    bool isBeacon = false;
    /// An activation in an epilogue, or a wait that a chain or a reduce polls for itself.
    bool isAbsorbed = false;
    /// For such a reduce: the wait.
    int polledWait = none;
  };

  FusedSteps(const plan::Binding &binding, const Kernels &kernels, bool hasBeacons);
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
  /// It follows from the plan alone, since all ranks must agree on it.
  bool usesBeacons = false;
  bool hasChain = false;

private:
  void assignMembers(const plan::Variant &variant, int index, bool isShared);
  void absorbWaitsOfLinks(const plan::Variant &variant, int group);
  void absorbWaitsOfReduces(const plan::Variant &variant);
  void findGates(const plan::Variant &variant, int group);
};

/// A rank's own counters for them. Like those between ranks, they only count up.
class FusionCounters {
public:
  explicit FusionCounters(Device &device);

  /// The gate that `ordinal` of `lane` opens in this call.
  [[nodiscard]] CounterValue gate(int lane, uint32_t ordinal) const {
    return {counters[lane].address, counters[lane].value + ordinal};
  }
  void finishCall(int lane, uint32_t gates) { counters[lane].value += gates; }

  /// Each holds the value that it will reach once the kernels launched so far have ended.
  CounterValue &announcement(int member) { return counters[plan::maxLanes + member]; }
  CounterValue &tickets() { return counters.back(); }

private:
  static_assert(plan::maxChainLinks >= plan::Gemm::maxGroupSize);

  std::array<CounterValue, plan::maxLanes + plan::maxChainLinks + 1> counters;
  Memory memory;
};

} // namespace tpo::runtime
