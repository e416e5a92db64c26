#include "harness/reference/Operators.h"

#include "device/cpu/Blocks.h"
#include "plan/NodeValue.h"
#include "plan/Rotary.h"

#include <numbers>

namespace tpo::harness {
namespace {

using plan::GraphNode;
using Kind = GraphNode::Kind;
using Operands = Operators::Operands;

/// Keeps each BLAS call well below 2^31 elements at any real width.
constexpr int64_t maxLinearRows = 8192;

const float *optionalOperand(Operands operands, size_t index) {
  return index < operands.size() ? floats(operands[index]) : nullptr;
}

template <typename Task>
Task into(Task task, decltype(Task::output) output) {
  task.output = output;
  return task;
}

ActivateTask activationOf(const GraphNode &node, Operands operands) {
  return {node.function, floats(operands[0]), optionalOperand(operands, 1)};
}

CrossEntropyTask lossOf(const GraphNode &logits, Operands operands) {
  return {floats(operands[0]), static_cast<const int32_t *>(operands[1]), logits.columns};
}

/// Between 1/2 and 1, with no two samples in a simple ratio.
double scaleOf(Rounding rounding) {
  return std::exp2(-std::fmod((rounding.sample + 1) * std::numbers::phi, 1.0));
}

bool isIds(const GraphNode &user, size_t operand) {
  return (user.kind == Kind::Embedding && operand == 0) ||
         (user.kind == Kind::CrossEntropy && operand == 1);
}

} // namespace

Operators::Operators(Backend &backend, const plan::Graph &graph, const Batch &batch,
                     std::optional<Rounding> rounding, const Targets &targets)
    : backend(backend), graph(graph), tokens(batch.tokens()), rounding(rounding), targets(targets) {
  for (const int64_t length : batch.lengths)
    for (int32_t position = 0; position < length; ++position)
      hostPositions.push_back(position);
  positions = upload(hostPositions);
}

int64_t Operators::rowsOf(const GraphNode &node) const {
  if (valueOf(node) == plan::NodeValue::Totals)
    return 1;
  return node.kind == Kind::Parameter ? node.rows : tokens;
}

Buffer Operators::allocate(const GraphNode &node) const {
  return backend.allocate(elementsOf(node) * int64_t{sizeof(float)});
}

void Operators::round(float *data, int64_t elements) const {
  if (rounding)
    backend.forEach(elements, RoundTask{{rounding->dtype, scaleOf(*rounding)}, data});
}

NormTask Operators::normOf(const GraphNode &node, Operands operands) const {
  return {.input = floats(operands[0]),
          .weight = floats(operands[1]),
          .bias = optionalOperand(operands, 2),
          .length = operandOf(node, 1).rows,
          .epsilon = node.epsilon,
          .isCentered = node.kind == Kind::LayerNorm,
          .offset = static_cast<float>(node.offset)};
}

LookUpTask Operators::lookUpOf(const GraphNode &node, Operands operands) const {
  return {floats(operands.back()),
          node.kind == Kind::Embedding ? static_cast<const int32_t *>(operands[0])
                                       : devicePositions(),
          node.columns};
}

void Operators::multiplyRows(Sgemm call) const {
  runtime::cpu::forEachBlock({0, tokens}, maxLinearRows, [&](plan::Range rows) {
    call.rows = rows.count;
    backend.sgemm(call);
    call.left += rows.count * call.leftPitch;
    call.output += rows.count * call.outputPitch;
  });
}

void Operators::rotate(const GraphNode &node, const float *input, float direction,
                       float *output) const {
  const int64_t rotaryDim = node.rotaryDim == 0 ? node.headDim : node.rotaryDim;
  const Buffer frequencies =
      upload(plan::rotaryFrequencies(node.rotaryBase, rotaryDim, node.scaling));
  backend.forEach(elementsOf(node) / 2,
                  RotaryTask{input, node.columns, node.headDim, rotaryDim, node.isInterleaved,
                             floats(frequencies), devicePositions(),
                             static_cast<float>(node.scaling.attentionFactor), direction, output});
}

void Operators::evaluate(const GraphNode &node, Operands operands, float *output) const {
  const int64_t elements = elementsOf(node);
  switch (node.kind) {
  case Kind::Input:
  case Kind::Parameter:
    break;
  case Kind::Kernel:
    runKernel(node, operands, output, nullptr, {});
    break;
  case Kind::Linear: {
    const int64_t depth = operandOf(node, 0).columns;
    multiplyRows({.columns = node.columns,
                  .depth = depth,
                  .left = floats(operands[0]),
                  .leftPitch = depth,
                  .right = floats(operands[1]),
                  .rightPitch = depth,
                  .transposeRight = true,
                  .output = output,
                  .outputPitch = node.columns});
    break;
  }
  case Kind::Bias:
  case Kind::Add:
    backend.forEach(elements, AddTask{floats(operands[0]), floats(operands[1]),
                                      elementsOf(operandOf(node, 1)), output});
    break;
  case Kind::RmsNorm:
  case Kind::LayerNorm:
    backend.forEach(elements / operandOf(node, 1).rows, into(normOf(node, operands), output));
    break;
  case Kind::Activate:
    backend.forEach(elements, into(activationOf(node, operands), output));
    break;
  case Kind::Rotary:
    rotate(node, floats(operands[0]), /*direction=*/1, output);
    break;
  case Kind::Attention:
    attend(node, operands, output);
    break;
  case Kind::Embedding:
  case Kind::Positions:
    backend.forEach(elements, into(lookUpOf(node, operands), output));
    break;
  case Kind::CrossEntropy: {
    const Buffer byToken = backend.allocate(tokens * elements * int64_t{sizeof(float)});
    backend.forEach(tokens, into(lossOf(operandOf(node, 0), operands), floats(byToken)));
    backend.forEach(elements, ColumnSumTask{floats(byToken), nullptr, tokens, elements, output});
    break;
  }
  }
}

std::vector<Buffer> Operators::differentiate(const GraphNode &node, Operands operands,
                                             const float *output, const float *outputGrad) const {
  std::vector<Buffer> buffers(operands.size());
  std::vector<float *> grads(operands.size());
  for (size_t index = 0; index < operands.size(); ++index) {
    if (isIds(node, index))
      continue;
    buffers[index] = allocate(operandOf(node, index));
    grads[index] = floats(buffers[index]);
    backend.fill(grads[index], elementsOf(operandOf(node, index)) * int64_t{sizeof(float)}, 0);
  }

  const int64_t elements = elementsOf(node);
  switch (node.kind) {
  case Kind::Input:
  case Kind::Parameter:
    break;
  case Kind::Kernel:
    runKernel(node, operands, nullptr, outputGrad, grads);
    break;
  case Kind::Linear:
    differentiateLinear(node, operands, outputGrad, grads);
    break;
  case Kind::Bias:
  case Kind::Add:
    // An operand that is as large as the output has one row to add up, and a bias has many.
    for (size_t index = 0; index < grads.size(); ++index) {
      const int64_t period = elementsOf(operandOf(node, index));
      backend.forEach(period,
                      ColumnSumTask{outputGrad, nullptr, elements / period, period, grads[index]});
    }
    break;
  case Kind::RmsNorm:
  case Kind::LayerNorm:
    differentiateNorm(node, operands, outputGrad, grads);
    break;
  case Kind::Activate:
    backend.forEach(elements, ActivateGradTask{activationOf(node, operands), outputGrad, grads[0],
                                               grads.size() > 1 ? grads[1] : nullptr});
    break;
  case Kind::Rotary:
    rotate(node, outputGrad, /*direction=*/-1, grads[0]);
    break;
  case Kind::Attention:
    differentiateAttention(node, operands, output, outputGrad, grads);
    break;
  case Kind::Embedding:
  case Kind::Positions:
    backend.forEach(node.columns, LookUpGradTask{lookUpOf(node, operands), tokens, outputGrad,
                                                 grads.back(), node.padding.value_or(-1)});
    break;
  case Kind::CrossEntropy:
    backend.forEach(tokens, CrossEntropyGradTask{lossOf(operandOf(node, 0), operands), outputGrad,
                                                 grads[0], rounding ? scaleOf(*rounding) : 0});
    break;
  }
  return buffers;
}

void Operators::differentiateLinear(const GraphNode &node, Operands operands,
                                    const float *outputGrad, std::span<float *const> grads) const {
  const int64_t inputColumns = operandOf(node, 0).columns;
  multiplyRows({.columns = inputColumns,
                .depth = node.columns,
                .left = outputGrad,
                .leftPitch = node.columns,
                .right = floats(operands[1]),
                .rightPitch = inputColumns,
                .output = grads[0],
                .outputPitch = inputColumns});
  runtime::cpu::forEachBlock({0, tokens}, maxLinearRows, [&](plan::Range rows) {
    backend.sgemm({.rows = node.columns,
                   .columns = inputColumns,
                   .depth = rows.count,
                   .left = outputGrad + (rows.begin * node.columns),
                   .leftPitch = node.columns,
                   .transposeLeft = true,
                   .right = floats(operands[0]) + (rows.begin * inputColumns),
                   .rightPitch = inputColumns,
                   .output = grads[1],
                   .outputPitch = inputColumns,
                   .accumulate = true});
  });
}

void Operators::differentiateNorm(const GraphNode &node, Operands operands, const float *outputGrad,
                                  std::span<float *const> grads) const {
  const NormTask norm = normOf(node, operands);
  const int64_t runs = elementsOf(node) / norm.length;
  backend.forEach(runs, NormGradTask{norm, outputGrad, grads[0]});

  NormTask bare = norm;
  bare.weight = bare.bias = nullptr;
  const Buffer standard = allocate(node);
  backend.forEach(runs, into(bare, floats(standard)));
  backend.forEach(norm.length,
                  ColumnSumTask{outputGrad, floats(standard), runs, norm.length, grads[1]});
  if (norm.bias)
    backend.forEach(norm.length, ColumnSumTask{outputGrad, nullptr, runs, norm.length, grads[2]});
}

} // namespace tpo::harness
