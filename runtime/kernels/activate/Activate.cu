// The activation with its gate, and their gradient.
#include "device/cuda/Context.h"
#include "device/cuda/Packet.cuh"
#include "kernels/activate/Activate.h"

namespace tpo::kernels {

using namespace runtime;
using namespace runtime::cuda;

namespace {

/// A function at one point. The compiler drops the slope where nothing reads it.
struct Point {
  float value;
  float slope;
};

/// Calls `visit` with a function from a float to a `Point`.
template <typename Visit>
__device__ void withFunction(plan::Activation function, Visit &&visit) {
  switch (function) {
  case plan::Activation::Silu:
    return visit([](float x) {
      const float sigmoid = __fdividef(1, 1 + __expf(-x));
      return Point{x * sigmoid, sigmoid * (1 + x * (1 - sigmoid))};
    });
  case plan::Activation::Gelu:
    return visit([](float x) {
      constexpr float rootHalf = 0.70710678F;
      constexpr float oneOverRootTwoPi = 0.39894228F;
      const float share = 0.5F * (1 + erff(x * rootHalf));
      return Point{x * share, share + x * oneOverRootTwoPi * __expf(-0.5F * x * x)};
    });
  case plan::Activation::GeluTanh:
    return visit([](float x) {
      constexpr float rootTwoOverPi = 0.79788456F;
      constexpr float cubic = 0.044715F;
      const float share = 0.5F * (1 + tanhf(rootTwoOverPi * (x + cubic * x * x * x)));
      const float innerSlope = rootTwoOverPi * (1 + 3 * cubic * x * x);
      return Point{x * share, share + 2 * x * share * (1 - share) * innerSlope};
    });
  case plan::Activation::Relu:
    // Not fmaxf, which would turn NaN into 0.
    return visit([](float x) { return Point{x < 0 ? 0.0F : x, x <= 0 ? 0.0F : 1.0F}; });
  }
}

struct ActivateCall {
  int64_t rows;
  plan::Activation function;
  Matrix input;
  Matrix multiplier;
  Matrix output;
};

struct ActivateGradCall {
  int64_t rows;
  plan::Activation function;
  Matrix outputGrad;
  Matrix input;
  Matrix multiplier;
  Matrix inputGrad;
  Matrix multiplierGrad;
};

template <typename Call>
struct Parameters {
  Call call;
  RowTiling tiling;
};

template <typename P>
__global__ void __launch_bounds__(RowTiling::threads)
    activateKernel(const __grid_constant__ Parameters<ActivateCall> parameters) {
  awaitPreviousKernel();
  const ActivateCall &call = parameters.call;
  const bool isGated = call.multiplier.data != nullptr;
  withFunction(call.function, [&](auto function) {
    parameters.tiling.forEach([&](int row, int packet) {
      const int column = packet * P::lanes;
      const P input = P::load(call.input, row, column);
      const P multiplier = isGated ? P::load(call.multiplier, row, column) : P{};
      P::from([&](int lane) {
        return function(input[lane]).value * (isGated ? multiplier[lane] : 1.0F);
      }).store(call.output, row, column);
    });
  });
}

template <typename P>
__global__ void __launch_bounds__(RowTiling::threads)
    activateGradKernel(const __grid_constant__ Parameters<ActivateGradCall> parameters) {
  awaitPreviousKernel();
  const ActivateGradCall &call = parameters.call;
  const bool isGated = call.multiplier.data != nullptr;
  withFunction(call.function, [&](auto function) {
    parameters.tiling.forEach([&](int row, int packet) {
      const int column = packet * P::lanes;
      const P outputGrad = P::load(call.outputGrad, row, column);
      const P input = P::load(call.input, row, column);
      const P multiplier = isGated ? P::load(call.multiplier, row, column) : P{};
      Floats<P::lanes> inputGrad;
      Floats<P::lanes> multiplierGrad;
#pragma unroll
      for (int lane = 0; lane < P::lanes; ++lane) {
        const auto [value, slope] = function(input[lane]);
        inputGrad[lane] = outputGrad[lane] * slope * (isGated ? multiplier[lane] : 1.0F);
        multiplierGrad[lane] = outputGrad[lane] * value;
      }
      P::from(inputGrad).store(call.inputGrad, row, column);
      if (call.multiplierGrad.data)
        P::from(multiplierGrad).store(call.multiplierGrad, row, column);
    });
  });
}

template <auto Kernel, typename P, typename Call>
void launchOverRows(const Call &call, Queue queue) {
  const RowTiling tiling(call.rows, call.input.columns / P::lanes);
  launchKernel<Kernel>(tiling.blocks(), RowTiling::threads, 0, queue,
                       Parameters<Call>{call, tiling});
}

} // namespace

Launcher Activate::prepare(Context &context, const Arguments &shapes) const {
  withEachPacket(context.dtype, []<typename P>(P) { loadKernel(activateKernel<P>); });
  return [this, &context, kind = shapes[function]](const Arguments &args) {
    const ActivateCall call{args.rows, kind, args[input], args[multiplier], args[output]};
    const bool wide = isWide(call.input) && isWide(call.multiplier) && isWide(call.output);
    withPacket(context.dtype, wide,
               [&]<typename P>(P) { launchOverRows<activateKernel<P>, P>(call, context.queue); });
  };
}

Launcher ActivateGrad::prepare(Context &context, const Arguments &shapes) const {
  withEachPacket(context.dtype, []<typename P>(P) { loadKernel(activateGradKernel<P>); });
  return [this, &context, kind = shapes[function]](const Arguments &args) {
    const ActivateGradCall call{
        args.rows,           kind, args[outputGrad], args[input], args[multiplier], args[inputGrad],
        args[multiplierGrad]};
    const bool wide = isWide(call.outputGrad) && isWide(call.input) && isWide(call.multiplier) &&
                      isWide(call.inputGrad) && isWide(call.multiplierGrad);
    withPacket(context.dtype, wide, [&]<typename P>(P) {
      launchOverRows<activateGradKernel<P>, P>(call, context.queue);
    });
  };
}

} // namespace tpo::kernels
