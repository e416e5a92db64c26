// A rank's columns are few, so a warp takes a row, and no block waits on its other warps for one.
#include "device/cuda/ColumnSums.h"
#include "device/cuda/Context.h"
#include "device/cuda/RowSums.cuh"
#include "kernels/split_norm/SplitNorm.h"

namespace tpo::kernels {

using namespace runtime;
using namespace runtime::cuda;

namespace {

constexpr int warps = 8;
constexpr int threads = warps * warpLanes;
/// Holds a thread to 64 registers, with which a block fits beside a fused GEMM.
constexpr int blocksPerSm = 4;

/// What all three kernels read of this rank's columns.
struct OwnColumns {
  template <typename Kernel>
  OwnColumns(const Arguments &args, const Kernel &kernel, const Matrix &outputGrad)
      : input(args[kernel.input]), outputGrad(outputGrad), weight(args[kernel.norm]),
        offset(static_cast<float>(args[kernel.offset])), rows(static_cast<int>(args.rows)) {}

  [[nodiscard]] bool areWide() const {
    return isWide(input) && isWide(outputGrad) && isWide(weight);
  }

  Matrix input;
  Matrix outputGrad;
  const void *weight;
  float offset;
  int rows;
};

struct SumsParameters {
  OwnColumns own;
  Matrix sums;
};

template <typename P>
__global__ void __launch_bounds__(threads, blocksPerSm)
    normSumsKernel(const __grid_constant__ SumsParameters call) {
  awaitPreviousKernel();
  const OwnColumns &own = call.own;
  const int row = blockIdx.x * warps + threadIdx.x / warpLanes;
  if (row >= own.rows)
    return;
  float squares = 0;
  float products = 0;
#pragma unroll 2
  for (int column = threadIdx.x % warpLanes * P::lanes; column < own.input.columns;
       column += warpLanes * P::lanes) {
    const P input = P::load(own.input, row, column);
    const P grad = own.weight ? P::load(own.outputGrad, row, column) : P{};
    const P weight = own.weight ? P::load(own.weight, column) : P{};
#pragma unroll
    for (int lane = 0; lane < P::lanes; ++lane) {
      squares += input[lane] * input[lane];
      products += input[lane] * grad[lane] * (own.offset + weight[lane]);
    }
  }
  for (int distance = warpLanes / 2; distance > 0; distance /= 2) {
    squares += __shfl_xor_sync(~0U, squares, distance);
    products += __shfl_xor_sync(~0U, products, distance);
  }
  if (threadIdx.x % warpLanes == 0) {
    rowOf<float>(call.sums, row)[0] = squares;
    rowOf<float>(call.sums, row)[1] = products;
  }
}

struct Parameters {
  OwnColumns own;
  Addends<plan::maxRanks> sums;
  float perColumn;
  float epsilon;
  Matrix result;
  /// For the gradient: a row for each set of blocks that covers the columns, or null if the weight
  /// is frozen.
  float *partials;
  int tiles;
};

template <typename Kernel>
Parameters parametersOf(const Arguments &args, const Kernel &kernel, const Matrix &outputGrad,
                        const Matrix &result) {
  return {.own = OwnColumns(args, kernel, outputGrad),
          .sums = Addends<plan::maxRanks>(args.partials),
          .perColumn = 1 / static_cast<float>(kernel.summedColumns(args)),
          .epsilon = static_cast<float>(args[kernel.epsilon]),
          .result = result};
}

struct RowMoments {
  __device__ RowMoments(const Parameters &call, int row) {
    float squares = 0;
    float products = 0;
#pragma unroll 4
    for (int rank = 0; rank < call.sums.count; ++rank) {
      const float *sums = rowOf<float>(call.sums.matrices[rank], row);
      squares += sums[0];
      products += sums[1];
    }
    scale = rsqrtf(squares * call.perColumn + call.epsilon);
    alongInput = products * call.perColumn * scale * scale;
  }

  float scale;
  /// What only changes the row's length does not pass the norm.
  float alongInput;
};

template <typename P>
__global__ void __launch_bounds__(threads, blocksPerSm)
    splitNormKernel(const __grid_constant__ Parameters call) {
  awaitPreviousKernel();
  const OwnColumns &own = call.own;
  const int row = blockIdx.x * warps + threadIdx.x / warpLanes;
  if (row >= own.rows)
    return;
  const float scale = RowMoments(call, row).scale;
  for (int column = threadIdx.x % warpLanes * P::lanes; column < own.input.columns;
       column += warpLanes * P::lanes) {
    const P input = P::load(own.input, row, column);
    const P weight = P::load(own.weight, column);
    P::from([&](int lane) {
      return input[lane] * scale * (own.offset + weight[lane]);
    }).store(call.result, row, column);
  }
}

/// A thread keeps one packet's columns, so that their weight's gradient stays in its registers.
template <typename P>
__global__ void __launch_bounds__(threads, blocksPerSm)
    splitNormGradKernel(const __grid_constant__ Parameters call) {
  awaitPreviousKernel();
  const OwnColumns &own = call.own;
  const int64_t columns = own.input.columns;
  const int partial = blockIdx.x / call.tiles;
  const int stride = gridDim.x / call.tiles * warps;
  const int column = (blockIdx.x % call.tiles * warpLanes + threadIdx.x % warpLanes) * P::lanes;
  const int rows = column < columns ? own.rows : 0;
  const P weight = column < columns ? P::load(own.weight, column) : P{};
  Floats<P::lanes> weightGrad;
  for (int row = partial * warps + threadIdx.x / warpLanes; row < rows; row += stride) {
    const P input = P::load(own.input, row, column);
    const P grad = P::load(own.outputGrad, row, column);
    const RowMoments moments(call, row);
    P::from([&](int lane) {
      weightGrad[lane] += grad[lane] * input[lane] * moments.scale;
      return (grad[lane] * (own.offset + weight[lane]) - input[lane] * moments.alongInput) *
             moments.scale;
    }).store(call.result, row, column);
  }
  if (!call.partials)
    return;
  weightGrad = sumOverWarps<warps>(weightGrad);
  if (threadIdx.x < warpLanes && column < columns)
    *reinterpret_cast<Floats<P::lanes> *>(call.partials + partial * columns + column) = weightGrad;
}

} // namespace

Launcher NormSums::prepare(Context &context, const Arguments & /*shapes*/) const {
  withEachPacket(context.dtype, []<typename P>(P) { loadKernel(normSumsKernel<P>); });
  return [this, &context](const Arguments &args) {
    const SumsParameters parameters{OwnColumns(args, *this, args[outputGrad]), args[sums]};
    withPacket(context.dtype, parameters.own.areWide(), [&]<typename P>(P) {
      launchKernel<normSumsKernel<P>>(ceilDiv(args.rows, warps), threads, 0, context.queue,
                                      parameters);
    });
  };
}

Launcher SplitNorm::prepare(Context &context, const Arguments & /*shapes*/) const {
  withEachPacket(context.dtype, []<typename P>(P) { loadKernel(splitNormKernel<P>); });
  return [this, &context](const Arguments &args) {
    const Parameters parameters = parametersOf(args, *this, {}, args[output]);
    const bool wide = parameters.own.areWide() && isWide(parameters.result);
    withPacket(context.dtype, wide, [&]<typename P>(P) {
      launchKernel<splitNormKernel<P>>(ceilDiv(args.rows, warps), threads, 0, context.queue,
                                       parameters);
    });
  };
}

Launcher SplitNormGrad::prepare(Context &context, const Arguments &shapes) const {
  const int64_t columns = shapes[input].columns;
  requireAtMost(columns, plan::partialFloats, "a norm's gradient");
  withEachPacket(context.dtype, []<typename P>(P) { loadKernel(splitNormGradKernel<P>); });
  loadColumnSumKernel();
  return [this, &context, columns, partials = context.needPartials()](const Arguments &args) {
    Parameters parameters = parametersOf(args, *this, args[outputGrad], args[inputGrad]);
    float *const weightGrad = args.at(norm).gradient;
    parameters.partials = weightGrad ? partials : nullptr;
    const bool wide = parameters.own.areWide() && isWide(parameters.result);
    withPacket(context.dtype, wide, [&]<typename P>(P) {
      // It does not follow the GPU, since it decides the order of the sums.
      constexpr int64_t blocksThatFillGpu = 128 * blocksPerSm;
      const int64_t tiles = ceilDiv(columns / P::lanes, warpLanes);
      const int64_t count = std::min({ceilDiv(args.rows, warps), plan::partialFloats / columns,
                                      std::max<int64_t>(blocksThatFillGpu / tiles, 1)});
      parameters.tiles = static_cast<int>(tiles);
      launchKernel<splitNormGradKernel<P>>(count * tiles, threads, 0, context.queue, parameters);
      const ColumnSum sum{partials, count, weightGrad};
      launchColumnSums({&sum, 1}, columns, context.queue);
    });
  };
}

} // namespace tpo::kernels
