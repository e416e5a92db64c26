#pragma once

#include "Profiling/Timing/GpuKernels.h"
#include "device/cuda/fused/FusedGemm.h"
#include "device/cuda/fused/MultiGemm.h"
#include "harness/backend/Backend.h"
#include "kernels/Kernels.h"
#include "kernels/gemm/cuda/Gemms.h"
#include "tpo/Profiling/Measurements.h"

namespace tpo::profile {

/// The runtime's own kernels, on random bf16 operands that the L2 cache does not hold. Each call
/// enqueues one kernel on the backend's stream.
class Workload {
public:
  static constexpr int64_t maxTokens = 16384;

  explicit Workload(harness::Backend &backend);

  runtime::cuda::GemmShape prepareGemm(int64_t columns, int64_t depth,
                                       plan::GemmKind kind = plan::GemmKind::Forward);
  /// The most for which there is memory. It may be 0.
  static int64_t mostRowsOf(const runtime::cuda::GemmShape &shape);
  void gemm(const runtime::cuda::GemmShape &shape, int64_t rows);
  /// See `Measurements::mlps`. Each kernel reads what the one before it wrote.
  void mlp(const GemmSample &sample);
  /// An idle GPU runs its next kernels some 4% faster than it can keep up, so it is an MLP that
  /// lets the host get ahead of a sample.
  void keepBusy(int64_t tokens);

  [[nodiscard]] bool canFuse() const { return fused != nullptr; }
  void fusedGemm(const GemmSample &sample);
  /// See `Measurements::multiGemms`.
  void multiGemm(const GemmSample &sample);

  /// The row kernels of one rank of a 32B model at TP8. They return the bytes read and written.
  int64_t reduce(int64_t tokens);
  int64_t gate(int64_t tokens);
  int64_t rotate(int64_t tokens);
  int64_t gather(int64_t tokens);

  cudaStream_t stream;
  runtime::cuda::Gemms gemms;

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

  runtime::GemmCall callOf(int64_t rows, int64_t columns, int64_t depth);
  void activate(int64_t rows, const runtime::Matrix &input, const runtime::Matrix &multiplier,
                const runtime::Matrix &output);

  Pool inputs;
  Pool weights;
  Pool outputs;
  timing::GpuKernels gpu;
  runtime::KernelCall reduceCall{kernels::reduceAddNorm};
  runtime::KernelCall rotateCall{kernels::qkNormRope};
  runtime::KernelCall gatherCall{kernels::copy};
  /// By the columns and the pitch of their inputs.
  std::map<std::pair<int64_t, int64_t>, runtime::KernelCall> activateCalls;
  int sms = runtime::cuda::currentDeviceAttribute(cudaDevAttrMultiProcessorCount) / 2 * 2;
  std::unique_ptr<runtime::cuda::FusedGemm> fused;
  std::optional<runtime::cuda::MultiGemm> multiGemmKernel;
  /// One for each stage of the multi-GEMM kernel, and then its tickets.
  std::array<runtime::CounterValue, (2 * multiGemmBlocks) + 1> counters;
  harness::Buffer counterMemory;
};

} // namespace tpo::profile
