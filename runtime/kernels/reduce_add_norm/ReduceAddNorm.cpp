#include "kernels/reduce_add_norm/ReduceAddNorm.h"
#include "plan/validate/StepScope.h"

namespace tpo::kernels {

void ReduceAddNorm::verify(const LaunchScope &scope) const {
  const plan::Launch &launch = scope.launch;
  scope.place.require(launch.has(sum) || launch.has(normed),
                      "it writes nothing; give it 'sum', 'normed' or both");
  scope.place.require(launch.has(norm) || !(launch.has(normBias) || launch[isCentered]),
                      "'norm_bias' and 'is_centered' need a 'norm'");
  scope.place.require(launch.has(norm) || launch[offset] == 0, "'offset' needs a 'norm'");
  scope.place.requireEpsilon(launch[epsilon]);
}

void NormGrad::verify(const LaunchScope &scope) const {
  scope.place.requireEpsilon(scope.launch[epsilon]);
}

} // namespace tpo::kernels
