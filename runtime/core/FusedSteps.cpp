#include "core/FusedSteps.h"

#include "core/Transport.h"

#include <numeric>

namespace tpo::runtime {
namespace {

/// What divides every width, pitch and column offset of a GEMM.
int64_t grainOf(const plan::Binding &binding, const plan::Gemm &gemm) {
  int64_t grain = 0;
  for (const plan::View view : {gemm.input, gemm.output}) {
    const plan::Range columns = binding.columnsOf(view);
    for (const int64_t size : {columns.begin, columns.count, binding.pitchOf(view.buffer)})
      grain = std::gcd(grain, size);
  }
  return grain;
}

} // namespace

FusedSteps::FusedSteps(const plan::Binding &binding, const Kernels &kernels)
    : groups(plan::fusedGroupsOf(binding.variant)), roles(binding.variant.steps.size()) {
  const std::vector<plan::Step> &steps = binding.variant.steps;
  std::erase_if(groups, [&](const plan::FusedGroup &group) {
    return !kernels.canFuse(
        grainOf(binding, std::get<plan::Gemm>(steps[group.steps[0]].operation)));
  });

  std::vector<bool> opensGate(steps.size());
  for (int group = 0; group < std::ssize(groups); ++group)
    for (int member = 0; member < std::ssize(groups[group].steps); ++member) {
      const int step = groups[group].steps[member];
      const bool isLate = groups[group].hasGates && kernels.isShared();
      roles[step] = {group, member, member == (isLate ? std::ssize(groups[group].steps) - 1 : 0)};
      if (member > 0 && !steps[step].after.empty())
        opensGate[steps[step].after.front()] = true;
    }
  for (size_t step = 0; step < steps.size(); ++step)
    if (opensGate[step])
      roles[step].gateOrdinal = ++gatesPerLane[steps[step].lane];
}

FusionCounters::FusionCounters(Device &device)
    : memory(device.allocate(static_cast<int64_t>(sizeof(counts) * stride))) {
  counts.fill(initialCount);
  device.initializeCounters({counter(0), counts.size() * stride}, initialCount);
}

} // namespace tpo::runtime
