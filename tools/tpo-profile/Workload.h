#pragma once

#include "cuda/Gemm.h"
#include "harness/Backend.h"

namespace tpo::profile {

/// The runtime's own kernels, on random bf16 operands that the L2 cache does not hold. Each call
/// enqueues one kernel on the backend's stream.
class Workload {
public:
  static constexpr int64_t maxTokens = 16384;

  explicit Workload(harness::Backend &backend);

  void prepareGemm(int64_t columns, int64_t depth);
  void gemm(int64_t rows, int64_t columns, int64_t depth);

  /// The row kernels of one rank of a 32B model at TP8. They return the bytes read and written.
  int64_t reduce(int64_t tokens);
  int64_t gate(int64_t tokens);
  int64_t rotate(int64_t tokens);
  int64_t gather(int64_t tokens);

private:
  /// Memory that is handed out in a ring.
  class Pool {
  public:
    Pool(harness::Backend &backend, float radius);
    runtime::Matrix take(int64_t rows, int64_t columns);

  private:
    harness::Buffer memory;
    int64_t nextByte = 0;
  };

  cudaStream_t stream;
  Pool inputs;
  Pool weights;
  Pool outputs;
  harness::Buffer positions;
  harness::Buffer frequencies;
  runtime::cuda::Gemms gemms;
};

} // namespace tpo::profile
