#include "device/cuda/ChosenRows.h"
#include "device/cuda/Packet.cuh"

namespace tpo::runtime::cuda {
namespace {

constexpr int threads = 512;
constexpr int packetsPerBlock = 4;

/// The rows travel as parameters, so no staging buffer has to outlive the call.
struct UploadParameters {
  int32_t *list;
  int total;
  int first;
  int32_t rows[threads];
};

__global__ void uploadKernel(const __grid_constant__ UploadParameters call) {
  awaitPreviousKernel();
  if (threadIdx.x == 0)
    call.list[0] = call.total;
  if (const int index = call.first + threadIdx.x; index < call.total)
    call.list[1 + index] = call.rows[threadIdx.x];
}

struct KeepParameters {
  const int32_t *list;
  Matrix matrix;
  int rows;
};

/// A block takes a few columns down all rows. Rows only move up, so none that it has yet to read is
/// overwritten.
template <typename P>
__global__ void __launch_bounds__(threads) keepKernel(const __grid_constant__ KeepParameters call) {
  awaitPreviousKernel();
  const int column = (blockIdx.x * packetsPerBlock + threadIdx.x % packetsPerBlock) * P::lanes;
  const int chosen = call.list[0];
  for (int first = 0; first < call.rows; first += threads / packetsPerBlock) {
    const int row = first + threadIdx.x / packetsPerBlock;
    const bool isInside = row < call.rows && column < call.matrix.columns;
    const P values =
        isInside && row < chosen ? P::load(call.matrix, call.list[1 + row], column) : P{};
    __syncthreads();
    if (isInside)
      values.store(call.matrix, row, column);
  }
}

} // namespace

ChosenRows::ChosenRows(int64_t maxTokens)
    : bytes((maxTokens + 1) * int64_t{sizeof(int32_t)}), memory(allocate(bytes)) {
  loadKernel(uploadKernel);
  // Moving rows only needs the element's size.
  withEachPacket(plan::DType::BF16, []<typename P>(P) { loadKernel(keepKernel<P>); });
}

void ChosenRows::upload(std::span<const int32_t> rows, cudaStream_t stream) const {
  UploadParameters parameters{list(), static_cast<int>(rows.size()), 0, {}};
  do {
    std::copy_n(rows.begin() + parameters.first,
                std::min(threads, parameters.total - parameters.first), parameters.rows);
    launchKernel<uploadKernel>(1, threads, 0, stream, parameters);
    parameters.first += threads;
  } while (parameters.first < parameters.total);
}

void ChosenRows::keep(const Matrix &matrix, int64_t rows, cudaStream_t stream) const {
  withPacket(plan::DType::BF16, isWide(matrix), [&]<typename P>(P) {
    launchKernel<keepKernel<P>>(ceilDiv(matrix.columns / P::lanes, packetsPerBlock), threads, 0,
                                stream, KeepParameters{list(), matrix, static_cast<int>(rows)});
  });
}

} // namespace tpo::runtime::cuda
