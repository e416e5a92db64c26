#pragma once

#include "kernels/Descriptor.h"
#include "kernels/map/Program.h"

namespace tpo::kernels {

/// Any element-wise function. `body` computes the outputs `yN` from the activations `xN` and the
/// row vectors `vN`. An output may be one of the inputs.
struct Map : Kernel {
  Map();

  /// Their indices are the inputs of the body's `scalar::Program`.
  std::array<BufferOperand, scalar::maxActivations> x;
  std::array<WeightOperand, scalar::maxVectors> v;
  std::array<BufferOperand, scalar::maxResults> y;
  Attribute<std::string> body = needs<std::string>("body");

  void verify(const LaunchScope &scope) const override;
  std::optional<plan::GatedActivation> asGatedActivation(const plan::Launch &launch) const override;
  Launcher prepare(cpu::Context &context, const Arguments &shapes) const;
  Launcher prepare(cuda::Context &context, const Arguments &shapes) const;
  void evaluate(const ReferenceCall &call) const;
  void differentiate(const ReferenceCall &call) const;
};
inline const Map map;

} // namespace tpo::kernels
