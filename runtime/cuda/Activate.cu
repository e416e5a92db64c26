// The activation, with its gate.
#include "cuda/Packet.cuh"
#include "cuda/RowKernels.h"

namespace tpo::runtime::cuda {
namespace {

struct Parameters {
  ActivateCall call;
  RowTiling tiling;
};

template <typename P, typename Function>
__device__ void applyToRows(const Parameters &parameters, Function function) {
  const ActivateCall &call = parameters.call;
  parameters.tiling.forEach([&](int row, int packet) {
    const int column = packet * P::lanes;
    const bool isGated = call.multiplier.data != nullptr;
    P values = P::load(call.input, row, column);
    const P multiplier = isGated ? P::load(call.multiplier, row, column) : P{};
#pragma unroll
    for (int lane = 0; lane < P::lanes; ++lane)
      values.set(lane, function(values[lane]) * (isGated ? multiplier[lane] : 1.0F));
    values.store(call.output, row, column);
  });
}

template <typename P>
__global__ void __launch_bounds__(RowTiling::threads)
    activateKernel(const __grid_constant__ Parameters parameters) {
  awaitPreviousKernel();
  constexpr float rootHalf = 0.70710678F;
  constexpr float rootTwoOverPi = 0.79788456F;
  switch (parameters.call.function) {
  case plan::Activation::Silu:
    return applyToRows<P>(parameters, [](float x) { return __fdividef(x, 1 + __expf(-x)); });
  case plan::Activation::Gelu:
    return applyToRows<P>(parameters, [](float x) { return 0.5F * x * (1 + erff(x * rootHalf)); });
  case plan::Activation::GeluTanh:
    return applyToRows<P>(parameters, [](float x) {
      return 0.5F * x * (1 + tanhf(rootTwoOverPi * (x + 0.044715F * x * x * x)));
    });
  case plan::Activation::Relu:
    // Not fmaxf, which would turn NaN into 0.
    return applyToRows<P>(parameters, [](float x) { return x < 0 ? 0.0F : x; });
  }
}

} // namespace

void launchActivate(plan::DType dtype, const ActivateCall &call, Queue queue) {
  const bool wide = isWide(call.input) && isWide(call.multiplier) && isWide(call.output);
  withPacket(dtype, wide, [&]<typename P>(P) {
    const RowTiling tiling(call.rows, call.input.columns / P::lanes);
    launchKernel<activateKernel<P>>(tiling.blocks(), RowTiling::threads, 0, queue,
                                    Parameters{call, tiling});
  });
}

void loadActivateKernels(plan::DType dtype) {
  for (const bool wide : {false, true})
    withPacket(dtype, wide, []<typename P>(P) { loadKernel(activateKernel<P>); });
}

} // namespace tpo::runtime::cuda
