#pragma once

#include "device/Matrix.h"
#include "device/cuda/CudaSupport.h"

#include <span>

namespace tpo::runtime::cuda {

/// The rows that a batch wants logits for. They lie on the device, where a graph finds new ones.
class ChosenRows {
public:
  explicit ChosenRows(int64_t maxTokens);

  /// These do what `Kernels::setChosenRows` and `Kernels::keepChosenRows` say.
  void upload(std::span<const int32_t> rows, cudaStream_t stream) const;
  void keep(const Matrix &matrix, int64_t rows, cudaStream_t stream) const;

  [[nodiscard]] int64_t allocatedBytes() const { return bytes; }

private:
  /// Their count, then the rows.
  [[nodiscard]] int32_t *list() const { return reinterpret_cast<int32_t *>(memory.get()); }

  int64_t bytes;
  Memory memory;
};

} // namespace tpo::runtime::cuda
