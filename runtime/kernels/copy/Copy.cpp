#include "kernels/copy/Copy.h"
#include "plan/validate/StepScope.h"

namespace tpo::kernels {

void Copy::verify(const LaunchScope &scope) const {
  scope.requireInterleavedAlike(input, output);
  scope.requireInterleavedAlike(output, input);
}

} // namespace tpo::kernels
