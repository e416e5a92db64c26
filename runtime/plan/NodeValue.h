#pragma once

#include "plan/Graph.h"

namespace tpo::plan {

/// Whether a kernel takes integers there, and nothing else.
inline bool takesIndices(const OperandSpec &spec) {
  return spec.element == DType::I32 && !spec.takesAnyFloat;
}

/// What a node of the reference computes.
enum class NodeValue {
  Numbers,
  /// A kernel's integers, which the reference holds in f32 and never rounds.
  Indices,
  /// One row for the batch, in f32.
  Totals,
};

inline NodeValue valueOf(const GraphNode &node) {
  if (node.kind == GraphNode::Kind::CrossEntropy)
    return NodeValue::Totals;
  const Launch *launch = node.kind == GraphNode::Kind::Kernel && node.launch
                             ? std::get_if<Launch>(&*node.launch)
                             : nullptr;
  for (size_t index = 0; launch != nullptr && index < launch->operands.size(); ++index) {
    const OperandSpec &spec = launch->kernel->operands[index];
    if (launch->operands[index].buffer != std::ssize(node.operands) + node.output)
      continue;
    if (spec.addressing == Addressing::SingleRow)
      return NodeValue::Totals;
    return takesIndices(spec) ? NodeValue::Indices : NodeValue::Numbers;
  }
  return NodeValue::Numbers;
}

} // namespace tpo::plan
