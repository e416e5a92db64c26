#pragma once

#include "device/cuda/CudaSupport.h"

#include <cublasLt.h>
#include <functional>

namespace tpo::bench {

/// cuBLASLt with the algorithm that it suggests first. It shares no code with the runtime's GEMMs,
/// which it is a check on.
class PlainGemms {
public:
  /// Dense and row-major.
  struct Operand {
    void *data = nullptr;
    int64_t rows = 0;
    int64_t columns = 0;
    bool isTransposed = false;
  };

  /// product = left * right, or product += left * right in the factors' type, or in f32.
  enum class Sum : uint8_t { None, Rounded, Floats };

  PlainGemms(plan::DType dtype, cudaStream_t stream);

  /// Returns what enqueues it, which must not outlive this object.
  [[nodiscard]] std::function<void()> prepare(const Operand &left, const Operand &right,
                                              const Operand &product, Sum sum) const;

private:
  cudaDataType_t type;
  cudaStream_t stream;
  runtime::cuda::Owned<cublasLtHandle_t, cublasLtDestroy> handle;
  runtime::Memory workspace;
};

} // namespace tpo::bench
