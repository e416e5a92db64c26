#pragma once

#include "bench/Timing.h"
#include "harness/Backend.h"

#include <cublasLt.h>

namespace tpo::bench {

/// A decoder region written out by hand, with no plan and no transfers: plain cuBLASLt calls and
/// the row kernels. It shows whether the executor's compute time is an honest baseline.
class PlainRegion {
public:
  struct Kernel {
    std::string name;
    std::function<void()> enqueue;
    /// A GEMM's output width and depth. 0 for a row kernel.
    int64_t columns = 0;
    int64_t depth = 0;
    /// What a row kernel reads and writes.
    int64_t bytes = 0;
  };

  /// Takes only its sizes from `region`, which must be a gated-MLP decoder's. A region with one
  /// GEMM becomes that bare GEMM, without even the sum that a reduce-scatter needs.
  PlainRegion(harness::Backend &backend, const plan::Plan &region, int64_t tokens);

  /// The serial schedule's kernels, in order.
  std::vector<Kernel> kernels;
  /// What a pipelined schedule adds.
  Kernel gather;

  void enqueue() const;

private:
  runtime::Matrix matrix(int64_t rows, int64_t columns, float radius = 1.7F);
  runtime::Matrix addGemm(std::string name, const runtime::Matrix &input, int64_t columns);
  runtime::Matrix addReduce(std::string name, const runtime::Matrix &partial);
  void addHeads(const runtime::Matrix &qkv, const plan::Function &function);

  harness::Backend &backend;
  cudaStream_t stream;
  plan::DType dtype;
  int tp;
  int64_t tokens;
  std::vector<harness::Buffer> buffers;
  runtime::cuda::Owned<cublasLtHandle_t, cublasLtDestroy> handle;
  void *workspace = nullptr;
};

} // namespace tpo::bench
