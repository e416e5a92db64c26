#include "executor/steps/FusedSteps.h"

#include "transport/Transport.h"

namespace tpo::runtime {

using namespace plan;

namespace {

size_t peersOf(const Step &wait) { return std::get<Wait>(wait.operation).peers.size(); }

std::vector<std::vector<int>> followersOf(const Variant &variant) {
  std::vector<std::vector<int>> followers(variant.steps.size());
  for (int index = 0; index < std::ssize(variant.steps); ++index)
    for (const int earlier : variant.steps[index].after)
      followers[earlier].push_back(index);
  return followers;
}

} // namespace

FusedSteps::FusedSteps(const Binding &binding, const Kernels &kernels, bool hasReadyFlags)
    : groups(fusedGroupsOf(binding.variant)), roles(binding.variant.steps.size()),
      usesReadyFlags(hasReadyFlags) {
  const Variant &variant = binding.variant;
  if (usesReadyFlags) {
    const std::vector<bool> isReadyFlag = findSignalsOfRows(variant);
    for (size_t step = 0; step < roles.size(); ++step)
      roles[step].isReadyFlag = isReadyFlag[step];
    usesReadyFlags = std::ranges::count(isReadyFlag, true) > 0;
  }
  std::erase_if(groups, [&](const FusedGroup &group) {
    return !kernels.canFuse() || findOddWidth(binding, group);
  });
  hasMultiGemm = std::ranges::any_of(groups, &FusedGroup::isMultiGemm);

  for (int group = 0; group < std::ssize(groups); ++group)
    assignMembers(variant, group, kernels.isShared());
  if (hasMultiGemm)
    absorbWaitsOfStages(variant);
  for (int group = 0; group < std::ssize(groups); ++group)
    findInKernelWaits(variant, group);
  // On a shared GPU, reduces that spin could take the SMs of the peers that they wait for.
  if (hasMultiGemm && groups.size() == 1 && !kernels.isShared())
    absorbWaitsOfReduces(variant);

  std::vector<bool> releasesWait(roles.size());
  for (const Role &role : roles)
    for (const int awaited : role.inKernelWaits)
      releasesWait[awaited] = !roles[awaited].isAbsorbed;
  for (size_t step = 0; step < roles.size(); ++step)
    if (releasesWait[step])
      roles[step].releaseOrdinal = ++releasesPerLane[variant.steps[step].lane];
}

void FusedSteps::assignMembers(const Variant &variant, int index, bool isShared) {
  const FusedGroup &group = groups[index];
  for (int member = 0; member < std::ssize(group.steps); ++member) {
    roles[group.steps[member]].group = index;
    roles[group.steps[member]].member = member;
    if (const int activation = group.activations[member]; activation != FusedGroup::noActivation)
      roles[activation].isAbsorbed = true;
  }

  int launch = group.hasInKernelWaits && isShared ? group.steps.back() : group.steps.front();
  // An edge from a member stands for all earlier members too, and each stage has its own counter.
  std::array<int, maxLanes> heard{};
  for (int step = group.steps.front(); step < std::ssize(roles); ++step)
    for (const int earlier : variant.steps[step].after) {
      if (roles[earlier].group != index || !isAnnounced(earlier))
        continue;
      launch = std::min(launch, step);
      const int member = roles[earlier].member;
      int &next = heard[variant.steps[step].lane];
      for (next = group.isMultiGemm ? next : std::max(next, member); next <= member; ++next)
        roles[step].announcers.push_back(group.steps[next]);
    }
  roles[launch].launches = index;
}

// A lane that holds nothing but waits for the ready flags of stages need not run at all.
void FusedSteps::absorbWaitsOfStages(const Variant &variant) {
  const std::vector<std::vector<int>> followers = followersOf(variant);
  const auto isLaterStage = [&](int step) {
    return roles[step].member > 0 && groups[roles[step].group].isMultiGemm;
  };
  size_t waitCount = 0;
  for (const FusedGroup &group : groups)
    for (const int member : group.steps)
      waitCount += variant.steps[member].after.size();

  for (int lane = computeLane + 1; lane < maxLanes; ++lane) {
    std::vector<int> waits;
    for (int step = 0; step < std::ssize(roles); ++step)
      if (variant.steps[step].lane == lane)
        waits.push_back(step);
    const auto isForStages = [&](int step) {
      return roles[step].isReadyFlag &&
             std::holds_alternative<Wait>(variant.steps[step].operation) &&
             variant.steps[step].after.empty() &&
             std::ranges::all_of(followers[step], isLaterStage);
    };
    if (waits.empty() || followers[waits.back()].empty() ||
        !std::ranges::all_of(waits, isForStages))
      continue;
    for (const int wait : waits)
      waitCount += peersOf(variant.steps[wait]);
    if (waitCount > MultiGemmCall::mostWaits)
      return;
    for (const int wait : waits)
      roles[wait].isAbsorbed = true;
  }
}

// A reduce that spins must not keep the multi-GEMM kernel off the SMs, so its lane must first have
// waited for one of that kernel's announcements.
void FusedSteps::absorbWaitsOfReduces(const Variant &variant) {
  const std::vector<std::vector<int>> followers = followersOf(variant);
  std::array<bool, maxLanes> hasHeard{};
  std::array<int, maxLanes> previous;
  previous.fill(none);
  for (int index = 0; index < std::ssize(roles); ++index) {
    const Step &step = variant.steps[index];
    const int wait = std::exchange(previous[step.lane], index);
    hasHeard[step.lane] |= !roles[index].announcers.empty();
    if (hasHeard[step.lane] && traitsOf(step.operation).takesWaits && wait != none &&
        roles[wait].isReadyFlag && std::holds_alternative<Wait>(variant.steps[wait].operation) &&
        followers[wait].empty() && peersOf(variant.steps[wait]) <= mostWaitsOfReduce) {
      roles[wait].isAbsorbed = true;
      roles[index].polledWait = wait;
    }
  }
}

void FusedSteps::findInKernelWaits(const Variant &variant, int group) {
  std::array<int, maxLanes> passed;
  passed.fill(none);
  for (const int member : std::span(groups[group].steps).subspan(1)) {
    std::array<int, maxLanes> needed = passed;
    for (const int earlier : variant.steps[member].after)
      needed[variant.steps[earlier].lane] = std::max(needed[variant.steps[earlier].lane], earlier);
    for (int lane = computeLane + 1; lane < maxLanes; ++lane)
      // A lane that does not run keeps no order, so its earlier waits move into the kernel too.
      for (int step = passed[lane] + 1; step <= needed[lane]; ++step)
        if (step == needed[lane] ||
            (roles[needed[lane]].isAbsorbed && variant.steps[step].lane == lane))
          roles[member].inKernelWaits.push_back(step);
    passed = needed;
  }
}

FusionCounters::FusionCounters(Device &device) {
  // Each has a cache line to itself, since some are polled while others are added to.
  constexpr size_t stride = 32;
  const size_t words = counters.size() * stride;
  memory = device.allocate(static_cast<int64_t>(words * sizeof(uint32_t)));
  auto *const first = reinterpret_cast<uint32_t *>(memory.get());
  device.initializeCounters({first, words}, initialCount);
  for (size_t index = 0; index < counters.size(); ++index)
    counters[index] = {first + (index * stride), initialCount};
}

} // namespace tpo::runtime
