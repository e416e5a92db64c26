#pragma once

#include "kernels/Descriptor.h"
#include "plan/Step.h"

namespace tpo::kernels {

/// Calls the forward or the backward function that the engine has registered as `target`. The names
/// of its operands end in their number.
struct CustomCall : Kernel {
  /// Of its inputs, of its weights and of its outputs.
  static constexpr int maxOperands = 8;

  CustomCall(std::string name, RowMode rowMode, bool isBackward);

  [[nodiscard]] bool mixesTokens() const { return traits.rowMode == RowMode::WholeBatch; }

  const bool isBackward;
  std::vector<BufferOperand> inputs;
  std::vector<WeightOperand> weights;
  /// The backward reads their gradients instead, and lacks those of outputs that nothing uses.
  std::vector<BufferOperand> outputs;
  /// Only the backward has them.
  std::vector<BufferOperand> inputGrads;

  Attribute<std::string> target = needs<std::string>("target");
  Attribute<std::string> opaque = takes<std::string>("opaque");
  /// Of a whole row, over all ranks. The bytes are beyond moving each buffer once.
  Attribute<int64_t> flopsPerRow = takes<int64_t>("flops_per_row");
  Attribute<int64_t> bytesPerRow = takes<int64_t>("bytes_per_row");
  /// For a backward that lacks the gradient of the last output.
  Attribute<int64_t> outputCount = takes<int64_t>("output_count");

  void verify(const LaunchScope &scope) const override;
  plan::Work workOf(const plan::Binding &binding, const plan::Launch &launch) const override;
  /// No device has code for it. `runtime::CustomCalls` supplies the launcher.
  Launcher prepare(auto & /*context*/, const Arguments & /*shapes*/) const { return {}; }
};
inline const CustomCall customCall("custom_call", RowMode::BackToBack, false);
inline const CustomCall customCallGrad("custom_call_grad", RowMode::BackToBack, true);
inline const CustomCall batchCustomCall("batch_custom_call", RowMode::WholeBatch, false);
inline const CustomCall batchCustomCallGrad("batch_custom_call_grad", RowMode::WholeBatch, true);

/// Null unless the operation launches one of these.
const CustomCall *customCallOf(const plan::Operation &operation);

} // namespace tpo::kernels
