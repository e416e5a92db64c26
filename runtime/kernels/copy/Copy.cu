// Moves rows between token order and block order, and into the layout of a staged attention.
#include "device/cuda/Context.h"
#include "device/cuda/Packet.cuh"
#include "device/cuda/RowMap.cuh"
#include "kernels/copy/Copy.h"
#include "kernels/copy/cuda/Moves.h"

namespace tpo::runtime::cuda {
namespace {

/// Beside a fused GEMM an SM has room for few threads, so each must keep the memory busy.
constexpr int loadsInFlight = 4;

struct CopyParameters {
  RowMap map;
  RowTiling tiling;
  Matrix input;
  Matrix output;
};

template <typename P>
__global__ void __launch_bounds__(RowTiling::threads)
    copyKernel(const __grid_constant__ CopyParameters call) {
  awaitPreviousKernel();
  const int stride = call.tiling.packetsPerRow * P::lanes;
  call.tiling.forEach([&](int row, int packet) {
    const RowMap::Place place = call.map[row];
    const auto forEachColumn = [&](auto visit) {
#pragma unroll
      for (int index = 0; index < loadsInFlight; ++index)
        if (const int column = packet * P::lanes + index * stride; column < call.input.columns)
          visit(index, column);
    };
    P packets[loadsInFlight];
    forEachColumn([&](int index, int column) {
      packets[index] = P::load(call.input, place.inputRow, column);
    });
    forEachColumn(
        [&](int index, int column) { packets[index].store(call.output, place.outputRow, column); });
  });
}

struct TransposeParameters {
  RowTiling tiling;
  Matrix input;
  Matrix output;
};

__global__ void transposeKernel(const __grid_constant__ TransposeParameters call) {
  awaitPreviousKernel();
  call.tiling.forEach([&](int row, int column) {
    rowOf<float>(call.output, column)[row] = rowOf<float>(call.input, row)[column];
  });
}

} // namespace

void launchTranspose(const Matrix &input, const Matrix &output, Queue queue) {
  const RowTiling tiling(output.columns, input.columns);
  launchKernel<transposeKernel>(tiling.blocks(), RowTiling::threads, 0, queue,
                                TransposeParameters{tiling, input, output});
}

void launchCopy(std::span<const RowRun> runs, const Matrix &input, const Matrix &output,
                Queue queue) {
  // A copy only needs the element's size.
  withPacket(plan::DType::BF16, isWide(input) && isWide(output), [&]<typename P>(P) {
    forEachRowMap(runs, [&](const RowMap &map) {
      const RowTiling tiling(map.rows, ceilDiv(input.columns / P::lanes, loadsInFlight));
      launchKernel<copyKernel<P>>(tiling.blocks(), RowTiling::threads, 0, queue,
                                  CopyParameters{map, tiling, input, output});
    });
  });
}

void loadCopyKernels() {
  loadKernel(transposeKernel);
  withEachPacket(plan::DType::BF16, []<typename P>(P) { loadKernel(copyKernel<P>); });
}

} // namespace tpo::runtime::cuda

namespace tpo::kernels {

Launcher Copy::prepare(cuda::Context &context, const Arguments & /*shapes*/) const {
  cuda::loadCopyKernels();
  return [this, &context](const Arguments &args) {
    // The kernel moves 16-bit words, whatever they hold.
    const auto wordsOf = [&](BufferOperand operand) {
      const int64_t words = byteSize(args.at(operand).element) / int64_t{sizeof(uint16_t)};
      const runtime::Matrix &matrix = args[operand];
      return runtime::Matrix{matrix.data, matrix.columns * words, matrix.pitch * words};
    };
    cuda::launchCopy(args.runs, wordsOf(input), wordsOf(output), context.queue);
  };
}

} // namespace tpo::kernels
