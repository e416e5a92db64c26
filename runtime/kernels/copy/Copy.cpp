#include "kernels/copy/Copy.h"
#include "plan/fusion/Direct.h"
#include "plan/validate/StepScope.h"

namespace tpo::kernels {

void Copy::verify(const LaunchScope &scope) const {
  const DType given = scope.plan.elementOf(scope.bufferOf(input));
  const DType written = scope.plan.elementOf(scope.bufferOf(output));
  scope.place.require(given == written, "'input' holds ", toString(given), ", but 'output' holds ",
                      toString(written), "; convert it with a map");
  scope.requireInterleavedAlike(input, output);
  scope.requireInterleavedAlike(output, input);
}

} // namespace tpo::kernels

bool tpo::plan::isCopy(const Operation &operation) {
  return launchOf(kernels::copy, operation) != nullptr;
}
