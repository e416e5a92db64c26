#include "plan/memory/CudaMemory.h"

#include "plan/Binding.h"
#include "plan/Operands.h"
#include "plan/flow/Flow.h"
#include "plan/fusion/Direct.h"
#include "support/Arithmetic.h"

#include <bitset>

namespace tpo::plan {
namespace {

bool sumsColumns(const Operation &operation) {
  return std::ranges::any_of(operandsOf(operation).contributions, &Contribution::isToVector);
}

} // namespace

int64_t cudaExecutorBytes(const Plan &plan, int rank) {
  const Window noRows;
  bool hasGemm = false;
  bool hasExchange = false;
  std::bitset<maxLanes> summingLanes;
  // Attention has a workspace, and the experts have another.
  std::array<int64_t, 2> workspaceBytes{};
  for (const Plan *program : programsOf(plan))
    for (const Function &function : program->functions)
      for (const Variant &variant : function.variants)
        for (const Step &step : variant.steps) {
          hasGemm = hasGemm || traitsOf(step.operation).kind == KernelClass::Gemm;
          hasExchange = hasExchange || isDirectCollective(step.operation);
          if (sumsColumns(step.operation))
            summingLanes.set(step.lane);
          if (const auto *launch = std::get_if<Launch>(&step.operation)) {
            int64_t &most = workspaceBytes[launch->kernel->traits.kind == KernelClass::Gemm];
            most = std::max(most, launch->kernel->workspaceBytes(
                                      {plan, function, variant, noRows, rank}, *launch));
          }
        }
  // Where each sequence starts, and each token's position.
  const int64_t sequenceBytes = 2 * plan.maxTokens * int64_t{sizeof(int32_t)};
  return (hasGemm ? gemmWorkspaceBytes : 0) + workspaceBytes[0] + workspaceBytes[1] +
         sequenceBytes + (hasExchange && plan.isTraining() ? exchangeFloats * floatBytes : 0) +
         (static_cast<int64_t>(summingLanes.count()) * partialFloats * floatBytes);
}

} // namespace tpo::plan
