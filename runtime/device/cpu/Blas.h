#pragma once

#include <cstdint>

namespace tpo::runtime::cpu {

/// output = left * right, where either may be stored transposed. All three are row-major f32.
struct Sgemm {
  int64_t rows = 0;
  int64_t columns = 0;
  /// The dimension that the product sums over.
  int64_t depth = 0;
  const float *left = nullptr;
  int64_t leftPitch = 0;
  bool transposeLeft = false;
  const float *right = nullptr;
  int64_t rightPitch = 0;
  bool transposeRight = false;
  float *output = nullptr;
  int64_t outputPitch = 0;
  /// Adds to the output instead of replacing it.
  bool accumulate = false;
  /// Multiplies the product.
  float scale = 1;
};

/// Runs on the calling thread alone. The first call turns OpenBLAS's own threads off for the whole
/// process: ranks are already threads, and would queue for its one pool.
void sgemm(const Sgemm &call);

} // namespace tpo::runtime::cpu
