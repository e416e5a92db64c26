// The experts that a rank holds, on the tokens that are routed to them.
//
// A weight holds its experts' matrices one above the other, and the ranks divide it by whole
// experts. A buffer of slots has, in each token's row, one run of columns for each column of the
// routing. A rank neither reads nor writes a slot whose expert it does not hold. So no size depends
// on the routing, and these kernels work row by row like any other.
#pragma once

#include "kernels/routing/Routing.h"
#include "plan/Step.h"

namespace tpo::kernels {

/// The sizes of one launch on one rank.
struct ExpertSizes {
  /// Of the whole model.
  int64_t experts = 0;
  /// The rank's.
  plan::Range local;
  int64_t slots = 0;
  /// An expert's matrix: of a weight's gradient, or else the second of its MLP.
  int64_t outputColumns = 0;
  int64_t inputColumns = 0;

  /// `rows` are those of the weight that has these matrices.
  static ExpertSizes of(int64_t experts, int64_t slots, runtime::Share rows, int64_t columns) {
    const int64_t each = rows.size / experts;
    return {experts, {rows.local.begin / each, rows.local.count / each}, slots, each, columns};
  }
};

/// Where the CUDA kernels keep what passes between them, in bytes.
struct ExpertWorkspace {
  /// An MLP takes its tokens in turns, so that its workspace does not grow with the batch. A turn
  /// gives an expert this many rows on average, which hides reading its weights.
  static constexpr int64_t rowsPerExpert = 512;

  ExpertWorkspace(const ExpertSizes &sizes, int64_t maxTokens, bool isForMlp)
      : tokens(isForMlp ? std::min(maxTokens, (rowsPerExpert * sizes.experts / sizes.slots) + 1)
                        : maxTokens) {
    const auto take = [&](int64_t elements, DType element) {
      constexpr int64_t alignment = 256;
      const int64_t offset = bytes;
      bytes += ((elements * byteSize(element)) + alignment - 1) / alignment * alignment;
      return offset;
    };
    const int64_t slots = tokens * sizes.slots;
    starts = take(sizes.local.count + 1, DType::I32);
    order = take(slots, DType::I32);
    if (isForMlp) {
      wide = take(slots * std::max(2 * sizes.inputColumns, sizes.outputColumns), DType::BF16);
      inner = take(slots * sizes.inputColumns, DType::BF16);
    }
  }

  /// Of one turn.
  int64_t tokens;
  int64_t starts = 0;
  int64_t order = 0;
  /// Slots as wide as the first product or as a token, and slots as wide as the activation.
  int64_t wide = 0;
  int64_t inner = 0;
  int64_t bytes = 0;
};

struct ExpertKernel : Kernel {
  explicit ExpertKernel(std::string name)
      : Kernel(std::move(name), {.kind = plan::KernelClass::Gemm}) {}

  BufferOperand routing = reads("routing", routingRule);
  Attribute<int64_t> experts = needs<int64_t>("experts");

  [[nodiscard]] ExpertSizes sizesOf(const Arguments &shapes, WeightOperand weight) const {
    return ExpertSizes::of(shapes[experts], shapes[routing].columns, shapes.at(weight).share,
                           shapes.at(weight).matrix.columns);
  }
  [[nodiscard]] ExpertSizes sizesOf(const plan::Binding &binding, const plan::Launch &launch,
                                    WeightOperand weight) const;
};

struct GroupedMlpKernel : ExpertKernel {
  using ExpertKernel::ExpertKernel;

  BufferOperand slotWeights = reads("routing_weights", {.like = routing});
  /// An expert's rows are its gate's, and then as many that the gate multiplies.
  WeightOperand gateUp = readsWeight("gate_up");
  WeightOperand down = readsWeight("down");
  WeightOperand downBias = readsWeight("down_bias", {.isOptional = true, .isVector = true});
  Attribute<std::string> function = needs<std::string>("function");

  [[nodiscard]] plan::Activation activationOf(const auto &launch) const {
    return plan::fromString<plan::Activation>(launch[function]).value();
  }
  int64_t workspaceBytes(const plan::Binding &binding, const plan::Launch &launch) const override;
};

/// output = the sum, over the slots of the rank's experts, of
/// weight * (down * (function(gate) * up) + down_bias), where (gate, up) = gate_up * input + bias.
/// A token with an index out of range gets NaN.
struct GroupedMlp : GroupedMlpKernel {
  GroupedMlp() : GroupedMlpKernel("grouped_mlp") {}

  BufferOperand input = reads("input");
  WeightOperand gateUpBias = readsWeight("gate_up_bias", {.with = downBias, .isVector = true});
  BufferOperand output = writes("output", optional({.like = input}));
  /// Slots of (gate, up), for the gradient.
  BufferOperand projected = writes("projected", optional({}));

  void verify(const LaunchScope &scope) const override;
  Launcher prepare(cpu::Context &context, const Arguments &shapes) const;
  Launcher prepare(cuda::Context &context, const Arguments &shapes) const;
  void evaluate(const ReferenceCall &call) const;
  void differentiate(const ReferenceCall &call) const;
};
inline const GroupedMlp groupedMlp;

/// What the rank's experts add to the gradients of the input and of the routing weights, and the
/// slots from which `GroupedWeightGrad` makes those of the weights.
struct GroupedMlpGrad : GroupedMlpKernel {
  GroupedMlpGrad() : GroupedMlpKernel("grouped_mlp_grad") {}

  BufferOperand outputGrad = reads("output_grad");
  BufferOperand projected = reads("projected");
  BufferOperand inputGrad = writes("input_grad", {.like = outputGrad});
  BufferOperand slotWeightsGrad = writes("routing_weights_grad", {.like = routing});
  BufferOperand projectedGrad = writes("projected_grad", {.like = projected});
  /// Slots of weight * function(gate) * up.
  BufferOperand activated = writes("activated", optional({}));

  void verify(const LaunchScope &scope) const override;
  Launcher prepare(cpu::Context &context, const Arguments &shapes) const;
  Launcher prepare(cuda::Context &context, const Arguments &shapes) const;
};
inline const GroupedMlpGrad groupedMlpGrad;

/// Each expert's gradient += outputGrad^T * input, over its slots in the order of their rows. An
/// operand holds slots, or one run for all of a token's. Without `input`, it sums the columns.
/// Each launch reads and writes the whole gradient, so prefer `Rows::allBlocks`.
struct GroupedWeightGrad : ExpertKernel {
  GroupedWeightGrad() : ExpertKernel("grouped_weight_grad") {}

  BufferOperand outputGrad = reads("output_grad");
  BufferOperand input = reads("input", optional({}));
  WeightOperand weight = addsToGradient("weight", {.gradientFrom = outputGrad});

  void verify(const LaunchScope &scope) const override;
  int64_t workspaceBytes(const plan::Binding &binding, const plan::Launch &launch) const override;
  Launcher prepare(cpu::Context &context, const Arguments &shapes) const;
  Launcher prepare(cuda::Context &context, const Arguments &shapes) const;
};
inline const GroupedWeightGrad groupedWeightGrad;

/// Null unless `operation` launches `groupedMlp` or `groupedMlpGrad`.
const GroupedMlpKernel *groupedMlpOf(const plan::Operation &operation);

} // namespace tpo::kernels
