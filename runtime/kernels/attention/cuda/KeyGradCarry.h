#pragma once

#include "device/cuda/Workspace.h"
#include "kernels/attention/Attention.h"

namespace tpo::runtime::cuda {

/// Adds up the gradients of keys and values over the blocks of queries that see them, from the last
/// block to the first. Arrays are for the keys, then the values, from the batch's first token on.
class KeyGradCarry {
public:
  explicit KeyGradCarry(plan::DType dtype) : dtype(dtype) {}

  void reserve(int64_t maxTokens, int64_t columns);
  [[nodiscard]] int64_t bytes() const { return parts.bytes() + sums.bytes(); }

  /// Where cuDNN writes what one block's queries contribute.
  [[nodiscard]] std::array<Matrix, 2> partsOf(int64_t columns) const;
  /// Adds that to what later blocks have left. The block's own rows are then complete and go to
  /// `gradients`, and the earlier ones of `keys` are kept.
  void add(plan::Range block, plan::Range keys, int64_t tokens,
           const std::array<Matrix, 2> &gradients, cudaStream_t stream);

private:
  plan::DType dtype;
  Workspace parts;
  Workspace sums;
  kernels::CarriedRows rows;
};

} // namespace tpo::runtime::cuda
