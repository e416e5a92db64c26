#pragma once

#include "Profiling/Timing/GpuKernels.h"
#include "bench/PlainGemm.h"
#include "bench/Timing.h"
#include "device/GemmCalls.h"
#include "harness/backend/Backend.h"

namespace tpo::bench {

/// A decoder region written out by hand, with no plan and no transfers: plain cuBLASLt calls and
/// the row kernels. It shows whether the executor's compute time is an honest baseline.
class PlainRegion {
public:
  struct Kernel {
    std::string name;
    std::function<void()> enqueue;
    /// Of a GEMM's output, and its depth. 0 for a row kernel.
    int64_t rows = 0;
    int64_t columns = 0;
    int64_t depth = 0;
    /// What a row kernel reads and writes.
    int64_t bytes = 0;
  };

  /// Whether its GEMMs are those of a gated-MLP decoder, all with adapters or none.
  static bool isDecoder(const plan::Plan &region);

  /// Takes only its sizes from `region`, which must be a gated-MLP decoder's. A region with one
  /// GEMM becomes that bare GEMM, without even the sum that a reduce-scatter needs.
  PlainRegion(harness::Backend &backend, const plan::Plan &region, int64_t tokens,
              bool keepsAdapters = true);

  /// The serial schedule's kernels, in order. In training, the backward's follow.
  std::vector<Kernel> kernels;
  /// What a pipelined schedule adds.
  Kernel gather;
  /// A map that no model here has, with a row vector and a constant.
  Kernel map;

  void enqueue() const;
  /// What the region would save if the multi-GEMM kernel ran fc1 with the gated activation in its
  /// epilogue, and in training fc2's input gradient with that activation's. Each counts as 0 where
  /// that is slower, and where no schedule can do it.
  [[nodiscard]] double timeEpilogueSaving(int rounds) const;

private:
  runtime::Matrix matrix(int64_t rows, int64_t columns, float radius = 1.7F);
  float *gradient(int64_t count);
  void addProduct(std::string name, const PlainGemms::Operand &left,
                  const PlainGemms::Operand &right, const PlainGemms::Operand &product,
                  PlainGemms::Sum sum = PlainGemms::Sum::None);
  void addRowKernel(std::string name, runtime::KernelCall call, int64_t bytes);
  std::vector<runtime::Matrix> partialSums(const runtime::Matrix &own);

  // Each of these also leaves its gradient on the tape.
  runtime::Matrix addGemm(const std::string &name, const runtime::Matrix &input, int64_t columns,
                          int64_t ranks = 0);
  /// A stack's adapters count as one, of all their ranks.
  runtime::Matrix addAdaptedGemm(const std::string &name, const runtime::Matrix &input,
                                 int64_t columns, int64_t ranks);
  runtime::Matrix addReduce(const std::string &name, const runtime::Matrix &partial);
  runtime::Matrix addGate(const runtime::Matrix &gateAndUp);
  void addHeads(const runtime::Matrix &qkv, const plan::Function &function);

  runtime::Matrix addHeadsGrad(const plan::Launch &forward,
                               std::span<const runtime::Matrix> inputs);

  harness::Backend &backend;
  cudaStream_t stream;
  plan::DType dtype;
  int tp;
  int64_t tokens;
  std::vector<harness::Buffer> buffers;
  PlainGemms gemms;
  std::optional<runtime::MultiGemmProduct> gatedGemm;
  std::optional<runtime::MultiGemmProduct> gatedGradient;
  timing::GpuKernels gpu;
  /// Each takes the gradient of an output, adds kernels, and returns the gradient of the input.
  std::vector<std::function<runtime::Matrix(const runtime::Matrix &)>> tape;
};

} // namespace tpo::bench
