#include "plan/Fusion.h"

namespace tpo::plan {

std::vector<FusedGroup> fusedGroupsOf(const Variant &variant) {
  const int count = static_cast<int>(variant.steps.size());
  std::vector<bool> isAwaited(count);
  for (const Step &step : variant.steps)
    for (const int earlier : step.after)
      isAwaited[earlier] = true;

  std::vector<FusedGroup> groups;
  std::optional<int> previous;
  for (int index = 0; index < count; ++index) {
    const Step &step = variant.steps[index];
    if (step.lane != computeLane)
      continue;
    const auto *gemm = std::get_if<Gemm>(&step.operation);
    if (previous && gemm != nullptr && gemm->joinsPrevious) {
      if (groups.empty() || groups.back().steps.back() != *previous)
        groups.push_back({{*previous}});
      FusedGroup &group = groups.back();
      group.steps.push_back(index);
      group.hasGates |= !step.after.empty();
      group.announces |= isAwaited[*previous];
    }
    previous = index;
  }
  return groups;
}

} // namespace tpo::plan
