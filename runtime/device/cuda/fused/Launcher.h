#pragma once

#include "device/GemmCalls.h"
#include "device/cuda/CudaSupport.h"
#include "device/cuda/fused/Parameters.h"

#include <cudaTypedefs.h>

namespace tpo::runtime::cuda::fused {

/// What the host does alike for every fused kernel.
class Launcher {
public:
  explicit Launcher(plan::DType dtype);

  /// Also loads its code, which CUDA could block to do later.
  static Kernel load(Kernel kernel);

  [[nodiscard]] CUtensorMap describeInput(const GemmCall &call, int boxRows = blockRows) const;
  /// `rows` count output columns. A transposed weight needs boxes of `stepDepth` of them.
  [[nodiscard]] CUtensorMap describeWeight(const GemmCall &call, int64_t rows, int boxRows) const;
  [[nodiscard]] CUtensorMap describeOutput(const GemmCall &call) const;

  static void launch(const Kernel &kernel, int64_t pairs, void *parameters, cudaStream_t stream);

private:
  [[nodiscard]] CUtensorMap describe(const Matrix &matrix, int64_t rows, int boxRows,
                                     int boxColumns) const;

  plan::DType dtype;
  PFN_cuTensorMapEncodeTiled_v12000 encode;
};

} // namespace tpo::runtime::cuda::fused
