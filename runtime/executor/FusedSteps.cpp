#include "executor/FusedSteps.h"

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

FusedSteps::FusedSteps(const Binding &binding, const Kernels &kernels, bool hasBeacons)
    : groups(fusedGroupsOf(binding.variant)), roles(binding.variant.steps.size()),
      usesBeacons(hasBeacons) {
  const Variant &variant = binding.variant;
  if (usesBeacons) {
    const std::vector<bool> beacons = findSignalsOfRows(variant);
    for (size_t step = 0; step < roles.size(); ++step)
      roles[step].isBeacon = beacons[step];
    usesBeacons = std::ranges::count(beacons, true) > 0;
  }
  std::erase_if(groups, [&](const FusedGroup &group) {
    return !kernels.canFuse() || findOddWidth(binding, group);
  });
  hasChain = std::ranges::any_of(groups, &FusedGroup::isChain);

  for (int group = 0; group < std::ssize(groups); ++group) {
    assignMembers(variant, group, kernels.isShared());
    if (groups[group].isChain)
      absorbWaitsOfLinks(variant, group);
    findGates(variant, group);
  }
  // On a shared GPU, reduces that spin could take the SMs of the peers that they wait for.
  if (hasChain && groups.size() == 1 && !kernels.isShared())
    absorbWaitsOfReduces(variant);

  std::vector<bool> opensGate(roles.size());
  for (const Role &role : roles)
    for (const int gate : role.gates)
      opensGate[gate] = !roles[gate].isAbsorbed;
  for (size_t step = 0; step < roles.size(); ++step)
    if (opensGate[step])
      roles[step].gateOrdinal = ++gatesPerLane[variant.steps[step].lane];
}

void FusedSteps::assignMembers(const Variant &variant, int index, bool isShared) {
  const FusedGroup &group = groups[index];
  for (int member = 0; member < std::ssize(group.steps); ++member) {
    roles[group.steps[member]].group = index;
    roles[group.steps[member]].member = member;
    if (const int activation = group.activations[member]; activation != FusedGroup::noActivation)
      roles[activation].isAbsorbed = true;
  }

  int launch = group.hasGates && isShared ? group.steps.back() : group.steps.front();
  // An edge from a member stands for all earlier members too, and each link has its own counter.
  std::array<int, maxLanes> heard{};
  for (int step = group.steps.front(); step < std::ssize(roles); ++step)
    for (const int earlier : variant.steps[step].after) {
      if (roles[earlier].group != index || !isAnnounced(earlier))
        continue;
      launch = std::min(launch, step);
      const int member = roles[earlier].member;
      int &next = heard[variant.steps[step].lane];
      for (next = group.isChain ? next : std::max(next, member); next <= member; ++next)
        roles[step].announcers.push_back(group.steps[next]);
    }
  roles[launch].launches = index;
}

// A lane that holds nothing but beacons for links need not run at all.
void FusedSteps::absorbWaitsOfLinks(const Variant &variant, int group) {
  const std::vector<std::vector<int>> followers = followersOf(variant);
  const auto isLaterLink = [&](int step) {
    return roles[step].group == group && roles[step].member > 0;
  };
  size_t gates = 0;
  for (const int member : groups[group].steps)
    gates += variant.steps[member].after.size();

  for (int lane = computeLane + 1; lane < maxLanes; ++lane) {
    std::vector<int> waits;
    for (int step = 0; step < std::ssize(roles); ++step)
      if (variant.steps[step].lane == lane)
        waits.push_back(step);
    const auto isForLinks = [&](int step) {
      return roles[step].isBeacon && std::holds_alternative<Wait>(variant.steps[step].operation) &&
             variant.steps[step].after.empty() && std::ranges::all_of(followers[step], isLaterLink);
    };
    if (waits.empty() || followers[waits.back()].empty() || !std::ranges::all_of(waits, isForLinks))
      continue;
    for (const int wait : waits)
      gates += peersOf(variant.steps[wait]);
    if (gates > ChainCall::mostGates)
      return;
    for (const int wait : waits)
      roles[wait].isAbsorbed = true;
  }
}

// A reduce that spins must not keep the chain off the SMs, so its lane must have heard from the
// chain first.
void FusedSteps::absorbWaitsOfReduces(const Variant &variant) {
  const std::vector<std::vector<int>> followers = followersOf(variant);
  std::array<bool, maxLanes> hasHeard{};
  std::array<int, maxLanes> previous;
  previous.fill(none);
  for (int index = 0; index < std::ssize(roles); ++index) {
    const Step &step = variant.steps[index];
    const int wait = std::exchange(previous[step.lane], index);
    hasHeard[step.lane] |= !roles[index].announcers.empty();
    if (hasHeard[step.lane] && std::holds_alternative<Combine>(step.operation) && wait != none &&
        roles[wait].isBeacon && std::holds_alternative<Wait>(variant.steps[wait].operation) &&
        followers[wait].empty() && peersOf(variant.steps[wait]) <= mostGatesOfReduce) {
      roles[wait].isAbsorbed = true;
      roles[index].polledWait = wait;
    }
  }
}

void FusedSteps::findGates(const Variant &variant, int group) {
  std::array<int, maxLanes> passed;
  passed.fill(none);
  for (const int member : std::span(groups[group].steps).subspan(1)) {
    std::array<int, maxLanes> needed = passed;
    for (const int earlier : variant.steps[member].after)
      needed[variant.steps[earlier].lane] = std::max(needed[variant.steps[earlier].lane], earlier);
    for (int lane = computeLane + 1; lane < maxLanes; ++lane)
      // A lane that does not run keeps no order, so its earlier waits become gates too.
      for (int step = passed[lane] + 1; step <= needed[lane]; ++step)
        if (step == needed[lane] ||
            (roles[needed[lane]].isAbsorbed && variant.steps[step].lane == lane))
          roles[member].gates.push_back(step);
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
