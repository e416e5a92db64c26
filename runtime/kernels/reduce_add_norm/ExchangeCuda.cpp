// The operands of both kernels, for the kernels that also move their rows.
#include "device/cuda/exchange/Parameters.h"
#include "kernels/reduce_add_norm/ReduceAddNorm.h"

namespace tpo::runtime::cuda::exchange {

RowWork rowWorkOf(const Arguments &args) {
  using kernels::normGrad, kernels::reduceAddNorm;
  const auto common = [&](const auto &kernel) {
    return RowWork{.isCentered = args[kernel.isCentered],
                   .columns = static_cast<int>(args[kernel.input].columns),
                   .epsilon = static_cast<float>(args[kernel.epsilon]),
                   .offset = static_cast<float>(args[kernel.offset]),
                   .norm = args[kernel.norm],
                   .residual = args[kernel.residual]};
  };
  if (args.kernel->name == normGrad.name) {
    RowWork work = common(normGrad);
    work.isGradient = true;
    work.sum = args[normGrad.input];
    work.result = args[normGrad.inputGrad];
    // With no rows, the addresses are those of an earlier launch.
    work.normSums = args.rows > 0 ? args.at(normGrad.norm).gradient : nullptr;
    work.biasSums = args.rows > 0 ? args.at(normGrad.normBias).gradient : nullptr;
    return work;
  }
  RowWork work = common(reduceAddNorm);
  work.bias = args[reduceAddNorm.bias];
  work.normBias = args[reduceAddNorm.normBias];
  work.sum = args[reduceAddNorm.sum];
  work.result = args[reduceAddNorm.normed];
  return work;
}

} // namespace tpo::runtime::cuda::exchange
