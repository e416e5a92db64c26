#pragma once

#include "device/Kernels.h"
#include "plan/Plan.h"
#include "tpo/tpo.h"

namespace tpo::runtime {

/// How a backward pass can give a weight's gradient in the weight's own type.
enum class Rounding : uint8_t {
  /// It is f32 already, is summed over ranks, or comes from a kernel that only adds to f32.
  None,
  /// Only GEMMs give it, and the first of them writes all of it.
  Written,
  /// An embedding adds to some of its rows, so it starts as zeros.
  Zeroed,
};

/// By weight.
std::vector<Rounding> roundingsOf(const plan::Plan &plan);

/// One weight's entry of tpo_gradients_t's `rounded_weights`, during a pass.
struct RoundedGradient {
  /// Null if the caller takes it in f32.
  void *data = nullptr;
  int64_t bytes = 0;
  bool isUnset = false;
};

/// The gradients that a caller takes in their weights' types.
class RoundedGradients {
public:
  RoundedGradients(const plan::Plan &plan, int rank);

  /// Throws `Error` if one of them cannot be rounded. Null stands for a forward pass.
  void assign(const tpo_gradients_t *given);
  /// These enqueue on the compute lane, before the pass and after it.
  void begin(Kernels &kernels);
  void finish(Kernels &kernels);

  RoundedGradient &operator[](size_t weight) { return gradients[weight]; }

private:
  static void zeroIfUnset(Kernels &kernels, RoundedGradient &gradient);

  const plan::Plan &plan;
  std::vector<Rounding> roundings;
  std::vector<RoundedGradient> gradients;
};

} // namespace tpo::runtime
