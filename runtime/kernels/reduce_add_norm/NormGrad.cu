// Sum of partials, then the gradient of a norm, plus the residual's, with each byte read once.
#include "device/cuda/ColumnSums.h"
#include "device/cuda/Context.h"
#include "device/cuda/RowSums.cuh"
#include "kernels/reduce_add_norm/ReduceAddNorm.h"

namespace tpo::kernels {

using namespace runtime;
using namespace runtime::cuda;

namespace {

constexpr int maxThreads = 512;
/// The grid is what this many SMs hold at once. It does not follow the GPU, since it decides the
/// order of the sums.
constexpr int64_t nominalSms = 128;

struct Parameters {
  Addends<plan::maxRanks> outputGrad;
  Matrix input;
  Matrix residual;
  Matrix inputGrad;
  const void *weight;
  /// A row for each block. Null where the gradient is not wanted.
  float *weightPartials;
  float *biasPartials;
  int rows;
  float epsilon;
  float offset;
  bool isCentered;
};

/// Three rows of 16-bit elements, and a row of f32 for each gradient.
int64_t sharedBytesPerColumn(int64_t gradients) { return 3 * 2 + gradients * 4; }

/// A block takes every `gridDim.x`th row. A thread reads back only the shared memory that it wrote.
template <typename P>
__global__ void __launch_bounds__(maxThreads, 2)
    normGradKernel(const __grid_constant__ Parameters call) {
  awaitPreviousKernel();
  using Sums = Floats<P::lanes>;
  extern __shared__ uint4 shared[];
  const int columns = static_cast<int>(call.input.columns);
  const int packets = columns / P::lanes;
  Sums *const weightSums = reinterpret_cast<Sums *>(shared);
  Sums *const biasSums = weightSums + (call.weightPartials ? packets : 0);
  void *const cache = biasSums + (call.biasPartials ? packets : 0);
  const int cachedGrad = columns;
  const int cachedResidual = 2 * columns;
  const auto forEachPacket = [&](auto visit) {
    for (int packet = threadIdx.x; packet < packets; packet += blockDim.x)
      visit(packet, packet * P::lanes);
  };

  forEachPacket([&](int packet, int) {
    if (call.weightPartials)
      weightSums[packet] = {};
    if (call.biasPartials)
      biasSums[packet] = {};
  });

  for (int64_t row = blockIdx.x; row < call.rows; row += gridDim.x) {
    float total = 0;
    forEachPacket([&](int, int column) {
      const P input = P::load(call.input, row, column);
      const P residual = call.residual.data ? P::load(call.residual, row, column) : P{};
      const Sums grad = call.outputGrad.sumAt<P>(row, column);
      input.store(cache, column);
      residual.store(cache, cachedResidual + column);
      P::from(grad).store(cache, cachedGrad + column);
#pragma unroll
      for (int lane = 0; lane < P::lanes; ++lane)
        total += input[lane];
    });
    const float perColumn = 1 / static_cast<float>(columns);
    const float mean = call.isCentered ? blockSum(total) * perColumn : 0;

    float moments[3] = {};
    float &squares = moments[0];
    float &products = moments[1];
    float &weighted = moments[2];
    forEachPacket([&](int, int column) {
      const P input = P::load(cache, column);
      const P grad = P::load(cache, cachedGrad + column);
      const P weight = P::load(call.weight, column);
#pragma unroll
      for (int lane = 0; lane < P::lanes; ++lane) {
        const float centered = input[lane] - mean;
        squares += centered * centered;
        const float direct = grad[lane] * (call.offset + weight[lane]);
        products += direct * centered;
        weighted += direct;
      }
    });
    sumOverBlock(moments);
    const float scale = rsqrtf(squares * perColumn + call.epsilon);
    // What moves the row's mean or its length does not pass the norm.
    const float alongMean = call.isCentered ? weighted * perColumn : 0;
    const float alongRow = products * perColumn * scale;

    forEachPacket([&](int packet, int column) {
      const P input = P::load(cache, column);
      const P grad = P::load(cache, cachedGrad + column);
      const P residual = P::load(cache, cachedResidual + column);
      const P weight = P::load(call.weight, column);
      Sums weightTerms;
      P::from([&](int lane) {
        const float normed = (input[lane] - mean) * scale;
        weightTerms[lane] = grad[lane] * normed;
        const float factor = call.offset + weight[lane];
        return (grad[lane] * factor - alongMean - normed * alongRow) * scale + residual[lane];
      }).store(call.inputGrad, row, column);
      if (call.weightPartials)
        weightSums[packet] += weightTerms;
      if (call.biasPartials)
        biasSums[packet] += grad;
    });
  }

  forEachPacket([&](int packet, int) {
    const int index = blockIdx.x * packets + packet;
    if (call.weightPartials)
      reinterpret_cast<Sums *>(call.weightPartials)[index] = weightSums[packet];
    if (call.biasPartials)
      reinterpret_cast<Sums *>(call.biasPartials)[index] = biasSums[packet];
  });
}

void launchNormGrad(plan::DType dtype, const Arguments &args, float *partials, Queue queue) {
  const NormGrad &kernel = normGrad;
  float *const weightGrad = args.at(kernel.norm).gradient;
  float *const biasGrad = args.at(kernel.normBias).gradient;
  const int64_t columns = args[kernel.input].columns;
  const int64_t gradients = (weightGrad ? 1 : 0) + (biasGrad ? 1 : 0);
  const bool wide = isWide(args.partials) && isWide(args[kernel.input]) &&
                    isWide(args[kernel.residual]) && isWide(args[kernel.inputGrad]);
  withPacket(dtype, wide, [&]<typename P>(P) {
    const int threads = threadsForRow(columns / P::lanes, maxThreads);
    const int64_t mostBlocks = gradients == 0
                                   ? args.rows
                                   : std::min(nominalSms * (2 * maxThreads / threads),
                                              plan::partialFloats / (gradients * columns));
    const int64_t blocks = ceilDiv(args.rows, ceilDiv(args.rows, mostBlocks));
    float *const biasPartials = partials + (weightGrad ? blocks * columns : 0);
    const Parameters parameters{.outputGrad = Addends<plan::maxRanks>(args.partials),
                                .input = args[kernel.input],
                                .residual = args[kernel.residual],
                                .inputGrad = args[kernel.inputGrad],
                                .weight = args[kernel.norm],
                                .weightPartials = weightGrad ? partials : nullptr,
                                .biasPartials = biasGrad ? biasPartials : nullptr,
                                .rows = static_cast<int>(args.rows),
                                .epsilon = static_cast<float>(args[kernel.epsilon]),
                                .offset = static_cast<float>(args[kernel.offset]),
                                .isCentered = args[kernel.isCentered]};
    // Started early, its few long blocks would crowd onto the SMs that come free first.
    launchKernel<normGradKernel<P>>(blocks, threads, columns * sharedBytesPerColumn(gradients),
                                    queue, parameters, Start::InTurn);
    const ColumnSum sums[] = {{partials, blocks, weightGrad}, {biasPartials, blocks, biasGrad}};
    launchColumnSums(sums, columns, queue);
  });
}

} // namespace

Launcher NormGrad::prepare(Context &context, const Arguments &shapes) const {
  // The rest holds the block's sums.
  const int sharedBytes = currentDeviceAttribute(cudaDevAttrMaxSharedMemoryPerBlockOptin) - 1024;
  requireAtMost(shapes[input].columns,
                sharedBytes / sharedBytesPerColumn(shapes.has(normBias) ? 2 : 1),
                "a norm's gradient");
  withEachPacket(context.dtype, [&]<typename P>(P) {
    loadKernel(normGradKernel<P>);
    check(cudaFuncSetAttribute(normGradKernel<P>, cudaFuncAttributeMaxDynamicSharedMemorySize,
                               sharedBytes),
          "reserve shared memory");
  });
  loadColumnSumKernel();
  return [&context, partials = context.needPartials()](const Arguments &args) {
    launchNormGrad(context.dtype, args, partials, context.queue);
  };
}

} // namespace tpo::kernels
