#include "device/cuda/Packet.cuh"
#include "kernels/attention/cuda/KeyGradCarry.h"

namespace tpo::runtime::cuda {
namespace {

struct CarryParameters {
  RowTiling tiling;
  int firstKey;
  int firstOwn;
  int firstCarried;
  Matrix parts[2];
  Matrix gradients[2];
  float *sums[2];
};

template <typename Packet>
__global__ void carryKernel(const __grid_constant__ CarryParameters call) {
  awaitPreviousKernel();
  const int packetsOfKeys = call.tiling.packetsPerRow / 2;
  call.tiling.forEach([&](int index, int packet) {
    const int row = call.firstKey + index;
    const int side = packet / packetsOfKeys;
    const int column = packet % packetsOfKeys * Packet::lanes;
    auto &kept = *reinterpret_cast<Floats<Packet::lanes> *>(call.sums[side] +
                                                            row * call.parts[side].pitch + column);
    Floats<Packet::lanes> sum;
    if (row >= call.firstCarried)
      sum = kept;
    sum += Packet::load(call.parts[side], row, column);
    if (row < call.firstOwn)
      kept = sum;
    else
      Packet::from(sum).store(call.gradients[side], row, column);
  });
}

} // namespace

void KeyGradCarry::reserve(int64_t maxTokens, int64_t columns) {
  withEachPacket(dtype, []<typename Packet>(Packet) { loadKernel(carryKernel<Packet>); });
  parts.reserve(2 * maxTokens * columns * byteSize(dtype));
  sums.reserve(2 * maxTokens * columns * int64_t{sizeof(float)});
}

std::array<Matrix, 2> KeyGradCarry::partsOf(int64_t columns) const {
  return {Matrix{parts.data(), columns, columns},
          Matrix{parts.data() + parts.bytes() / 2, columns, columns}};
}

void KeyGradCarry::add(plan::Range block, plan::Range keys, int64_t tokens,
                       const std::array<Matrix, 2> &gradients, cudaStream_t stream) {
  const int64_t columns = gradients[0].columns;
  const std::array<Matrix, 2> given = partsOf(columns);
  const plan::Range carried = rows.advance(block, keys, tokens);
  withPacket(dtype, isWide(gradients[0]) && isWide(gradients[1]), [&]<typename Packet>(Packet) {
    const CarryParameters parameters{
        RowTiling(keys.count, 2 * columns / Packet::lanes),
        static_cast<int>(keys.begin),
        static_cast<int>(block.begin),
        static_cast<int>(carried.begin),
        {given[0], given[1]},
        {gradients[0], gradients[1]},
        {sums.data<float>(), reinterpret_cast<float *>(sums.data() + sums.bytes() / 2)}};
    launchKernel<carryKernel<Packet>>(parameters.tiling.blocks(), RowTiling::threads, 0, stream,
                                      parameters);
  });
}

} // namespace tpo::runtime::cuda
