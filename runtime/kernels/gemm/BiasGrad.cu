#include "device/cuda/ColumnSums.h"
#include "device/cuda/Context.h"
#include "device/cuda/RowSums.cuh"
#include "kernels/gemm/Gemm.h"

namespace tpo::kernels {

using namespace runtime::cuda;

namespace {

constexpr int biasWarps = 8;

/// Loads f32 as a `Packet` does 16-bit elements.
template <int Lanes>
struct FloatPacket {
  static constexpr int lanes = Lanes;

  __device__ static Floats<Lanes> load(const Matrix &matrix, int64_t row, int column) {
    return *reinterpret_cast<const Floats<Lanes> *>(rowOf<float>(matrix, row) + column);
  }
};

template <typename Visit>
void withAnyPacket(DType element, bool wide, Visit &&visit) {
  if (element == DType::F32)
    wide ? visit(FloatPacket<wideLanes>{}) : visit(FloatPacket<1>{});
  else
    withPacket(element, wide, visit);
}

struct BiasParameters {
  Matrix outputGrad;
  int rows;
  int tiles;
  float *partials;
};

template <typename P>
__global__ void __launch_bounds__(biasWarps *warpLanes)
    biasGradKernel(const __grid_constant__ BiasParameters call) {
  awaitPreviousKernel();
  const int64_t columns = call.outputGrad.columns;
  const int partial = blockIdx.x / call.tiles;
  const int stride = gridDim.x / call.tiles * biasWarps;
  const int column = (blockIdx.x % call.tiles * warpLanes + threadIdx.x % warpLanes) * P::lanes;
  const int rows = column < columns ? call.rows : 0;
  Floats<P::lanes> sum;
#pragma unroll 4
  for (int row = partial * biasWarps + threadIdx.x / warpLanes; row < rows; row += stride)
    sum += P::load(call.outputGrad, row, column);
  sum = sumOverWarps<biasWarps>(sum);
  if (threadIdx.x < warpLanes && column < columns)
    *reinterpret_cast<Floats<P::lanes> *>(call.partials + partial * columns + column) = sum;
}

} // namespace

Launcher BiasGrad::prepare(Context &context, const Arguments &shapes) const {
  const int64_t columns = shapes[outputGrad].columns;
  requireAtMost(columns, plan::partialFloats, "a bias's gradient");
  for (const bool wide : {false, true})
    withAnyPacket(shapes.at(outputGrad).element, wide,
                  []<typename P>(P) { loadKernel(biasGradKernel<P>); });
  loadColumnSumKernel();
  return [this, &context, columns, partials = context.needPartials()](const Arguments &args) {
    withAnyPacket(args.at(outputGrad).element, isWide(args[outputGrad]), [&]<typename P>(P) {
      constexpr int64_t blocksThatFillGpu = 1024;
      const int64_t tiles = ceilDiv(columns / P::lanes, warpLanes);
      const int64_t count =
          std::min({ceilDiv(args.rows, 4 * biasWarps), plan::partialFloats / columns,
                    std::max<int64_t>(blocksThatFillGpu / tiles, 1)});
      launchKernel<biasGradKernel<P>>(count * tiles, biasWarps * warpLanes, 0, context.queue,
                                      BiasParameters{args[outputGrad], static_cast<int>(args.rows),
                                                     static_cast<int>(tiles), partials});
      const ColumnSum sum{partials, count, args.at(bias).gradient};
      launchColumnSums({&sum, 1}, columns, context.queue);
    });
  };
}

} // namespace tpo::kernels
