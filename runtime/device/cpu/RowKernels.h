#pragma once

#include "device/cpu/Rotations.h"
#include "device/cpu/Row.h"
#include "device/cpu/Sequences.h"

namespace tpo::runtime::cpu {

/// The kernels that take one row at a time. Each reads a row before it writes it, so an output may
/// be one of the inputs.
class RowKernels {
public:
  RowKernels(plan::DType dtype, int64_t maxColumns);

  void combine(const CombineCall &call);
  void activate(const ActivateCall &call);
  void heads(const HeadsCall &call, const Rotations &rotations, const Sequences &sequences);
  void copy(const CopyCall &call) const;

  void biasGrad(const BiasGradCall &call);
  void normGrad(const NormGradCall &call);
  void activateGrad(const ActivateGradCall &call);
  void headsGrad(const HeadsGradCall &call, const Rotations &rotations, const Sequences &sequences);

private:
  /// Leaves it in `result`.
  std::span<float> sumOf(std::span<const Matrix> addends, int64_t row);

  Elements elements;
  Row result;
  Row operand;
  /// A norm's weight, or an activation's multiplier.
  Row factors;
};

} // namespace tpo::runtime::cpu
