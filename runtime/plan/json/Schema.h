// The keys of each JSON object, stated once for both the reader and the writer.
//
// An `Io` offers:
//   required(key, value)
//   optional(key, value, fallback)   left out when it equals the fallback, by default T{}
//   table(key, vector)               a required list, written one element to a line
#pragma once

#include "plan/Plan.h"

#include <algorithm>

namespace tpo::plan::schema {

/// Written as a distance, "all" or "receiver".
struct ShardName {
  static constexpr const char *all = "all";
  static constexpr const char *receiver = "receiver";

  int &shard;
};

/// Written as the operation's kind. Reading it picks the alternative.
struct OperationName {
  Operation &operation;
};

void fields(auto &io, Extent &extent) {
  io.required("size", extent.size);
  io.required("unit", extent.unit);
}

void fields(auto &io, Shape &shape) {
  io.required("space", shape.space);
  io.required("parts", shape.parts);
}

void fields(auto &io, WeightShape &shape) {
  io.required("parts", shape.parts);
  io.required("columns", shape.columns);
}

void fields(auto &io, View &view) {
  io.required("buffer", view.buffer);
  io.required("part", view.part);
}

void fields(auto &io, RmsNorm &norm) {
  io.required("weight", norm.weight);
  io.required("epsilon", norm.epsilon);
}

void fields(auto &io, Gemm &gemm) {
  io.required("input", gemm.input);
  io.required("weight", gemm.weight);
  io.optional("bias", gemm.bias);
  io.required("output", gemm.output);
  io.optional("joins_previous", gemm.joinsPrevious);
  io.optional("spare_sms", gemm.spareSms);
}

void fields(auto &io, Combine &combine) {
  io.required("input", combine.input);
  io.optional("inbox", combine.inbox);
  io.optional("bias", combine.bias);
  io.optional("residual", combine.residual);
  io.optional("sum", combine.sum);
  io.optional("norm", combine.norm);
  io.optional("normed", combine.normed);
}

void fields(auto &io, Activate &activate) {
  io.required("function", activate.function);
  io.required("input", activate.input);
  io.optional("multiplier", activate.multiplier);
  io.required("output", activate.output);
}

void fields(auto &io, Heads::Section &section) {
  io.required("input", section.input);
  io.optional("norm", section.norm);
  io.optional("rotary_base", section.rotaryBase);
  io.required("output", section.output);
}

void fields(auto &io, Heads &heads) {
  io.required("head_dim", heads.headDim);
  io.required("sections", heads.sections);
}

void fields(auto &io, Copy &copy) {
  io.required("input", copy.input);
  io.required("output", copy.output);
}

void fields(auto &io, Attention &attention) {
  io.required("query", attention.query);
  io.required("key", attention.key);
  io.required("value", attention.value);
  io.required("output", attention.output);
  io.required("head_dim", attention.headDim);
  io.optional("window", attention.window);
}

void fields(auto &io, Send &send) {
  io.required("source", send.source);
  io.required("destination", send.destination);
  io.required("peers", send.peers);
}

void fields(auto &io, Signal &signal) {
  io.required("flag", signal.flag);
  io.required("peers", signal.peers);
}

void fields(auto &io, Wait &wait) {
  io.required("flag", wait.flag);
  io.required("peers", wait.peers);
}

void fields(auto &io, Collective &collective) {
  io.required("kind", collective.kind);
  io.required("source", collective.source);
  io.required("destination", collective.destination);
}

void fields(auto &io, Step &step) {
  OperationName kind{step.operation};
  io.required("op", kind);
  if (!std::holds_alternative<Signal>(step.operation) &&
      !std::holds_alternative<Wait>(step.operation)) {
    ShardName shard{step.rows.shard};
    io.required("block", step.rows.block);
    io.required("shard", shard);
  }
  std::visit([&](auto &operation) { fields(io, operation); }, step.operation);
  io.optional("lane", step.lane, computeLane);
  io.optional("after", step.after);
}

void fields(auto &io, Buffer &buffer) {
  fields(io, buffer.shape);
  io.required("arena", buffer.arena);
  io.required("offset_bytes", buffer.offsetBytes);
}

void fields(auto &io, Variant &variant) {
  io.required("max_tokens", variant.maxTokens);
  io.required("strategy", variant.strategy);
  io.required("blocks", variant.blocks);
  io.required("row_alignment", variant.rowAlignment);
  io.table("buffers", variant.buffers);
  io.table("steps", variant.steps);
}

void fields(auto &io, Argument &argument) {
  fields(io, argument.shape);
  io.optional("is_result", argument.isResult);
}

void fields(auto &io, Function &function) {
  io.required("name", function.name);
  io.table("arguments", function.arguments);
  io.table("weights", function.weights);
  io.table("variants", function.variants);
}

void fields(auto &io, Tensor &tensor) {
  io.required("name", tensor.name);
  io.required("role", tensor.role);
  fields(io, tensor.shape);
  if (tensor.role == Tensor::Role::Temporary)
    io.required("offset_bytes", tensor.offsetBytes);
}

void fields(auto &io, Weight &weight) {
  io.required("names", weight.names);
  fields(io, weight.shape);
}

void fields(auto &io, Call &call) {
  io.required("function", call.function);
  io.required("arguments", call.arguments);
  io.required("weights", call.weights);
}

void fields(auto &io, GraphNode &node) {
  io.required("kind", node.kind);
  io.optional("name", node.name);
  io.optional("operands", node.operands);
  io.optional("rows", node.rows);
  io.required("columns", node.columns);
  io.optional("head_dim", node.headDim);
  io.optional("window", node.window);
  io.optional("epsilon", node.epsilon);
  io.optional("rotary_base", node.rotaryBase);
  if (node.kind == GraphNode::Kind::Activate)
    io.required("function", node.function);
}

void fields(auto &io, Graph &graph) {
  io.table("nodes", graph.nodes);
  io.required("results", graph.results);
}

/// Version 2 added the fused strategy and its keys. A plan without them stays readable by older
/// releases.
inline int oldestVersionFor(const Plan &plan) {
  const auto isMember = [](const Step &step) {
    const auto *gemm = std::get_if<Gemm>(&step.operation);
    return gemm != nullptr && gemm->joinsPrevious;
  };
  for (const Function &function : plan.functions)
    for (const Variant &variant : function.variants)
      if (variant.strategy == Strategy::Fused || std::ranges::any_of(variant.steps, isMember))
        return 2;
  return 1;
}

/// All but "format" and "version", which decide whether this schema applies.
void fields(auto &io, Plan &plan) {
  io.required("model", plan.model);
  io.required("cluster", plan.cluster);
  io.required("tp", plan.tp);
  io.required("dtype", plan.dtype);
  io.required("max_tokens", plan.maxTokens);
  io.required("max_shard_rows", plan.maxShardRows);
  io.required("scratch_bytes", plan.scratchBytes);
  io.required("shared_bytes", plan.sharedBytes);
  io.table("tensors", plan.tensors);
  io.table("weights", plan.weights);
  io.table("functions", plan.functions);
  io.table("calls", plan.calls);
  io.optional("reference", plan.reference);
}

} // namespace tpo::plan::schema
