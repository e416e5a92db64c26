#pragma once

#include "cuda/CudaSupport.h"
#include "cuda/fused/Parameters.h"

#include <cudaTypedefs.h>

namespace tpo::runtime::cuda {

/// Launches a group of GEMMs as one persistent kernel.
class FusedGemm {
public:
  /// Null unless the current device is a Hopper GPU.
  static std::unique_ptr<FusedGemm> create(plan::DType dtype);

  explicit FusedGemm(plan::DType dtype);

  /// The entry of `fused::tileWidths` that should be fastest on `sms` SMs.
  static size_t chooseWidth(const GemmCall &call, int sms);

  /// See `Kernels::gemmGroup`. `sms` is even.
  uint32_t launch(const GemmCall &call, std::span<const GemmPart> parts, int sms, size_t widthIndex,
                  cudaStream_t stream) const;

private:
  [[nodiscard]] CUtensorMap describe(const Matrix &matrix, int64_t rows, int boxRows,
                                     int boxColumns) const;

  plan::DType dtype;
  PFN_cuTensorMapEncodeTiled_v12000 encode;
  std::array<fused::Kernel, fused::tileWidths.size()> kernels;
};

} // namespace tpo::runtime::cuda
