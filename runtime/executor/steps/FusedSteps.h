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
    /// For a step whose end releases an in-kernel wait: its number among such steps of its lane,
    /// from 1 in each call.
    uint32_t releaseOrdinal = 0;
    /// For a later member: the steps that it must wait for, and earlier members need not.
    std::vector<int> inKernelWaits;
    /// The members whose announcements it waits for.
    std::vector<int> announcers;

    /// For a signal or a wait; see `plan::findSignalsOfRows`.
    bool isReadyFlag = false;
    /// An activation in an epilogue, or a wait that a multi-GEMM kernel or a reduce polls itself.
    bool isAbsorbed = false;
    /// For such a reduce: the wait.
    int polledWait = none;
  };

  FusedSteps(const plan::Binding &binding, const Kernels &kernels, bool hasReadyFlags);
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
  std::array<uint32_t, plan::maxLanes> releasesPerLane{};
  /// It follows from the plan alone, since all ranks must agree on it.
  bool usesReadyFlags = false;
  bool hasMultiGemm = false;

private:
  void assignMembers(const plan::Variant &variant, int index, bool isShared);
  void absorbWaitsOfStages(const plan::Variant &variant);
  void absorbWaitsOfReduces(const plan::Variant &variant);
  void findInKernelWaits(const plan::Variant &variant, int group);
};

/// A rank's own counters for them. Like those between ranks, they only count up.
class FusionCounters {
public:
  explicit FusionCounters(Device &device);

  /// The lane's counter, and its value once the step with this `releaseOrdinal` has ended.
  [[nodiscard]] CounterValue laneCounter(int lane, uint32_t ordinal) const {
    return {counters[lane].address, counters[lane].value + ordinal};
  }
  void finishCall(int lane, uint32_t releases) { counters[lane].value += releases; }

  /// Each holds the value that it will reach once the kernels launched so far have ended.
  CounterValue &announcement(int member) { return counters[plan::maxLanes + member]; }
  CounterValue &tickets() { return counters.back(); }

private:
  static_assert(plan::maxMultiGemmStages >= plan::Gemm::maxGroupSize);

  std::array<CounterValue, plan::maxLanes + plan::maxMultiGemmStages + 1> counters;
  Memory memory;
};

} // namespace tpo::runtime
