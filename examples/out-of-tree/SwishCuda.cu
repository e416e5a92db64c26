// For bf16. A block takes 32 columns of all rows, so that it sums their gradients in a fixed order.
#include "Swish.h"

#include <cuda_bf16.h>

namespace example {
namespace {

constexpr int tileColumns = 32;
constexpr int tileRows = 32;

__device__ __nv_bfloat16 &at(const tpo_matrix_t &matrix, int64_t row, int64_t column = 0) {
  return static_cast<__nv_bfloat16 *>(matrix.data)[(row * matrix.pitch) + column];
}

__device__ float load(const tpo_matrix_t &matrix, int64_t row, int64_t column = 0) {
  return __bfloat162float(at(matrix, row, column));
}

__global__ void __launch_bounds__(tileColumns *tileRows)
    forwardKernel(tpo_matrix_t x, tpo_matrix_t beta, tpo_matrix_t y) {
  const int64_t column = (int64_t{blockIdx.x} * tileColumns) + threadIdx.x;
  for (int64_t row = threadIdx.y; column < x.columns && row < x.rows; row += tileRows)
    at(y, row, column) = __float2bfloat16(swish(load(x, row, column), load(beta, column)));
}

__global__ void __launch_bounds__(tileColumns *tileRows)
    backwardKernel(tpo_matrix_t x, tpo_matrix_t beta, tpo_matrix_t yGrad, tpo_matrix_t xGrad,
                   float *betaGrad) {
  __shared__ float sums[tileRows][tileColumns];
  const int64_t column = (int64_t{blockIdx.x} * tileColumns) + threadIdx.x;
  float sum = 0;
  for (int64_t row = threadIdx.y; column < x.columns && row < x.rows; row += tileRows) {
    const SwishSlopes slopes(load(x, row, column), load(beta, column));
    const float grad = load(yGrad, row, column);
    at(xGrad, row, column) = __float2bfloat16(grad * slopes.byInput);
    sum += grad * slopes.byBeta;
  }
  sums[threadIdx.y][threadIdx.x] = sum;
  __syncthreads();
  if (betaGrad == nullptr || threadIdx.y != 0 || column >= x.columns)
    return;
  for (int other = 1; other < tileRows; ++other)
    sum += sums[other][threadIdx.x];
  betaGrad[column] += sum;
}

int launch(void * /*context*/, const tpo_custom_call_t *call) {
  const tpo_matrix_t &x = *call->inputs[0];
  if (!isSwish(*call) || x.dtype != TPO_BF16)
    return 1;
  const dim3 grid(static_cast<unsigned>((x.columns + tileColumns - 1) / tileColumns));
  const dim3 block(tileColumns, tileRows);
  auto *const stream = static_cast<cudaStream_t>(call->stream);
  if (call->outputs != nullptr) {
    forwardKernel<<<grid, block, 0, stream>>>(x, *call->weights[0], *call->outputs[0]);
  } else {
    const tpo_matrix_t *betaGrad = call->weight_gradients[0];
    backwardKernel<<<grid, block, 0, stream>>>(
        x, *call->weights[0], *call->output_gradients[0], *call->input_gradients[0],
        betaGrad ? static_cast<float *>(betaGrad->data) : nullptr);
  }
  return cudaGetLastError();
}

} // namespace

const tpo_target_t swishOnCuda{sizeof(tpo_target_t), launch, launch, nullptr};

} // namespace example
