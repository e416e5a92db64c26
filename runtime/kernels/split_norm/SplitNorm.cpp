#include "kernels/split_norm/SplitNorm.h"
#include "plan/validate/StepScope.h"

namespace tpo::kernels {

void SplitNormKernel::verify(const LaunchScope &scope) const {
  const std::span<const plan::Extent> parts = scope.partsOf(scope.launch[input]);
  scope.place.require(parts.size() == 1, "'input' must be one part");
  scope.place.require(
      scope.plan.tp == 1 || !parts.front().isSplit() || scope.launch.has(inbox),
      "the columns of 'input' are split, so it needs the peers' sums in an 'inbox'");
  scope.place.requireEpsilon(scope.launch[epsilon]);
}

int64_t SplitNormKernel::summedColumns(const Arguments &args) const {
  const runtime::Share &share = args.at(input).share;
  // Without copies, no rank holds as much as twice the average.
  const int64_t holders = std::ssize(args.partials) * share.local.count / share.size;
  return std::max<int64_t>(holders, 1) * share.size;
}

} // namespace tpo::kernels
