// A router's kernels: from its logits to each token's experts and their weights.
#pragma once

#include "kernels/loss/Loss.h"

namespace tpo::kernels {

/// A routing has a column for each of a token's slots, with the index of that slot's expert. Any
/// index is safe: one out of range gives the token NaN.
constexpr plan::OperandRule routingRule{.element = DType::I32};
/// For each expert, a token's probability of it; then for each, how often the token chose it.
constexpr plan::OperandRule loadRule{.element = DType::F32};

/// The columns of a buffer that must not be split over the ranks.
int64_t requireWholeColumns(const LaunchScope &scope, BufferOperand operand);

/// The experts with the largest logits, largest first. NaN counts as largest, and in a tie the
/// lower index goes first.
struct TopK : Kernel {
  TopK() : Kernel("top_k") {}

  BufferOperand logits = reads("logits");
  BufferOperand routing = writes("routing", routingRule);

  void verify(const LaunchScope &scope) const override;
  Launcher prepare(cpu::Context &context, const Arguments &shapes) const;
  Launcher prepare(cuda::Context &context, const Arguments &shapes) const;
  void evaluate(const ReferenceCall &call) const;
  void differentiate(const ReferenceCall & /*call*/) const {}
};
inline const TopK topK;

struct RoutingWeightsKernel : Kernel {
  using Kernel::Kernel;

  BufferOperand logits = reads("logits");
  BufferOperand routing = reads("routing", routingRule);
  /// The softmax is over the chosen experts alone, so a token's weights add up to 1.
  Attribute<bool> normalizes = takes<bool>("normalize");

  void verify(const LaunchScope &scope) const override;
};

/// The softmax of the logits, at each slot's expert. Any NaN among them makes all weights NaN.
struct RoutingWeights : RoutingWeightsKernel {
  RoutingWeights() : RoutingWeightsKernel("routing_weights") {}

  BufferOperand output = writes("output", {.like = routing});

  Launcher prepare(cpu::Context &context, const Arguments &shapes) const;
  Launcher prepare(cuda::Context &context, const Arguments &shapes) const;
  void evaluate(const ReferenceCall &call) const;
  void differentiate(const ReferenceCall &call) const;
};
inline const RoutingWeights routingWeights;

struct RoutingWeightsGrad : RoutingWeightsKernel {
  RoutingWeightsGrad() : RoutingWeightsKernel("routing_weights_grad") {}

  BufferOperand outputGrad = reads("output_grad", {.like = routing});
  BufferOperand logitsGrad = writes("logits_grad", {.like = logits});

  Launcher prepare(cpu::Context &context, const Arguments &shapes) const;
  Launcher prepare(cuda::Context &context, const Arguments &shapes) const;
};
inline const RoutingWeightsGrad routingWeightsGrad;

/// What one layer adds to the input of `BalanceLoss`.
struct RouterLoad : Kernel {
  RouterLoad() : Kernel("router_load") {}

  BufferOperand logits = reads("logits");
  BufferOperand routing = reads("routing", routingRule);
  BufferOperand load = writes("load", loadRule);

  void verify(const LaunchScope &scope) const override;
  Launcher prepare(cpu::Context &context, const Arguments &shapes) const;
  Launcher prepare(cuda::Context &context, const Arguments &shapes) const;
  void evaluate(const ReferenceCall &call) const;
  void differentiate(const ReferenceCall &call) const;
};
inline const RouterLoad routerLoad;

struct RouterLoadGrad : Kernel {
  RouterLoadGrad() : Kernel("router_load_grad") {}

  BufferOperand loadGrad = reads("load_grad", loadRule);
  BufferOperand logits = reads("logits");
  BufferOperand logitsGrad = writes("logits_grad", {.like = logits});

  void verify(const LaunchScope &scope) const override;
  Launcher prepare(cpu::Context &context, const Arguments &shapes) const;
  Launcher prepare(cuda::Context &context, const Arguments &shapes) const;
};
inline const RouterLoadGrad routerLoadGrad;

struct BalanceLossKernel : Kernel {
  explicit BalanceLossKernel(std::string name)
      : Kernel(std::move(name), {.rowMode = RowMode::WholeBatch}) {}

  /// The sum of `layers` results of `RouterLoad`.
  BufferOperand load = reads("load", loadRule);
  BufferOperand labels = reads("labels", idsRule);
  Attribute<int64_t> layers = needs<int64_t>("layers");
  Attribute<double> coefficient = takes<double>("coefficient", 1);

  /// Turns the sum over the experts of the product of their two column sums into the loss.
  [[nodiscard]] double factorOf(const Arguments &args) const {
    const int64_t experts = args[load].columns / 2;
    const auto routed = static_cast<double>(args.rows * args[layers]);
    return args[coefficient] * static_cast<double>(experts) / (routed * routed);
  }
  void verify(const LaunchScope &scope) const override;
};

/// The loss is coefficient * experts * the sum over the experts of (mean probability * mean
/// choices), with both means over all tokens and layers. `totals` gets it times the count of
/// labelled tokens, and that count, so that it weighs as `LossSum`'s totals do.
struct BalanceLoss : BalanceLossKernel {
  BalanceLoss() : BalanceLossKernel("balance_loss") {}

  BufferOperand totals = writes("totals", totalsRule);

  Launcher prepare(cpu::Context &context, const Arguments &shapes) const;
  Launcher prepare(cuda::Context &context, const Arguments &shapes) const;
  void evaluate(const ReferenceCall &call) const;
  void differentiate(const ReferenceCall &call) const;
};
inline const BalanceLoss balanceLoss;

/// Every row gets the same gradient, which is 0 for the choices.
struct BalanceLossGrad : BalanceLossKernel {
  BalanceLossGrad() : BalanceLossKernel("balance_loss_grad") {}

  /// The gradient of the totals, of which the first is read.
  BufferOperand scale = reads("scale", totalsRule);
  BufferOperand loadGrad = writes("load_grad", {.like = load, .element = DType::F32});

  Launcher prepare(cpu::Context &context, const Arguments &shapes) const;
  Launcher prepare(cuda::Context &context, const Arguments &shapes) const;
};
inline const BalanceLossGrad balanceLossGrad;

struct GateKernel : Kernel {
  using Kernel::Kernel;

  BufferOperand input = reads("input");
  /// One column.
  BufferOperand logit = reads("logit");

  void verify(const LaunchScope &scope) const override;
};

/// output = input * sigmoid(logit)
struct Gate : GateKernel {
  Gate() : GateKernel("gate") {}

  BufferOperand output = writes("output", {.like = input});

  Launcher prepare(cpu::Context &context, const Arguments &shapes) const;
  Launcher prepare(cuda::Context &context, const Arguments &shapes) const;
  void evaluate(const ReferenceCall &call) const;
  void differentiate(const ReferenceCall &call) const;
};
inline const Gate rowGate;

/// What the rank's columns add to the gradient of a gate's logit.
struct GateGrad : GateKernel {
  GateGrad() : GateKernel("gate_grad") {}

  BufferOperand outputGrad = reads("output_grad", {.like = input});
  BufferOperand logitGrad = writes("logit_grad", {.like = logit});

  Launcher prepare(cpu::Context &context, const Arguments &shapes) const;
  Launcher prepare(cuda::Context &context, const Arguments &shapes) const;
};
inline const GateGrad rowGateGrad;

} // namespace tpo::kernels
