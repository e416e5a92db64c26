#include "plan/json/Version.h"

#include "plan/fusion/Fusion.h"

namespace tpo::plan {
namespace {

int since(int version, bool isUsed) { return isUsed ? version : 1; }

int newestOf(const auto &items, auto &&versionOf) {
  int version = 1;
  for (const auto &item : items)
    version = std::max(version, versionOf(item));
  return version;
}

bool isLayerNorm(const std::optional<RmsNorm> &norm) {
  return norm && (norm->isCentered || norm->bias);
}

int versionOf(const Shape &shape) {
  return since(3, shape.element != Element::Plan || shape.space > RowSpace::Inbox ||
                      shape.groups != 1);
}

/// For a shape that passes between calls.
int passedVersionOf(const Shape &shape) {
  return std::max(versionOf(shape), since(3, shape.space == RowSpace::Blocks));
}

int versionOf(const Step &step) {
  if (step.rows.block == Rows::allBlocks)
    return 3;
  return std::visit(
      Overloaded{
          [](const Gemm &op) { return op.transposesWeight ? 3 : since(2, op.joinsPrevious); },
          [](const Combine &op) { return since(3, isLayerNorm(op.norm)); },
          [](const Heads &op) {
            return newestOf(op.sections, [](const Heads::Section &section) {
              return since(3, section.scaling != RotaryScaling{});
            });
          },
          [](const Attention &op) { return since(3, op.stats.has_value()); },
          [](const Collective &op) { return since(3, op.kind == CollectiveKind::AllReduce); },
          [&](const auto & /*other*/) {
            return since(3, !isAnyOf<Activate, Copy, Send, Signal, Wait>(step.operation));
          }},
      step.operation);
}

int strategyVersionOf(const std::string &name) {
  using namespace strategies;
  return name == fused ? 2 : since(3, name != serial && name != chunked && name != pipelined);
}

int versionOf(const Variant &variant) {
  return std::max(
      {strategyVersionOf(variant.strategy), since(3, hasMultiGemm(variant)),
       newestOf(variant.buffers, [](const Buffer &buffer) { return versionOf(buffer.shape); }),
       newestOf(variant.steps, [](const Step &step) { return versionOf(step); })});
}

int functionVersionOf(const Function &function) {
  return std::max(
      newestOf(function.arguments,
               [](const Argument &argument) { return passedVersionOf(argument.shape); }),
      newestOf(function.variants, [](const Variant &variant) { return versionOf(variant); }));
}

int tensorVersionOf(const Tensor &tensor) {
  return std::max(passedVersionOf(tensor.shape), since(3, tensor.role > Tensor::Role::Temporary));
}

int weightVersionOf(const Weight &weight) {
  return since(3, weight.gradient != Gradient::None || !weight.sources.empty() ||
                      weight.shape.groups != 1);
}

int nodeVersionOf(const GraphNode &node) {
  return since(3, node.kind > GraphNode::Kind::Attention || node.scaling != RotaryScaling{});
}

} // namespace

int oldestVersionFor(const Plan &plan) {
  return std::max({since(3, plan.isTraining() || plan.isDeterministic || !plan.gemmChoices.empty()),
                   newestOf(plan.tensors, tensorVersionOf), newestOf(plan.weights, weightVersionOf),
                   newestOf(plan.functions, functionVersionOf),
                   plan.reference ? newestOf(plan.reference->nodes, nodeVersionOf) : 1});
}

} // namespace tpo::plan
