// The keys of each JSON object, stated once for both the reader and the writer.
//
// An `Io` offers:
//   required(key, value)
//   optional(key, value, fallback)   left out when it equals the fallback, by default T{}
//   table(key, vector)               a required list, written one element to a line
//   optionalTable(key, vector)       the same, left out when it is empty
#pragma once

#include "plan/flow/Flow.h"
#include "plan/json/StepSchema.h"

namespace tpo::plan::schema {

void fields(auto &io, Extent &extent) {
  io.required("size", extent.size);
  io.required("unit", extent.unit);
}

void fields(auto &io, Shape &shape) {
  io.required("space", shape.space);
  io.required("parts", shape.parts);
  io.optional("element", shape.element);
  io.optional("groups", shape.groups, int64_t{1});
}

void fields(auto &io, WeightShape &shape) {
  io.required("parts", shape.parts);
  io.required("columns", shape.columns);
  io.optional("element", shape.element);
  io.optional("groups", shape.groups, int64_t{1});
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
  io.optionalTable("serial_variants", function.serialVariants);
}

void fields(auto &io, Tensor &tensor) {
  io.required("name", tensor.name);
  io.required("role", tensor.role);
  fields(io, tensor.shape);
  if (tensor.role == Tensor::Role::Temporary)
    io.required("offset_bytes", tensor.offsetBytes);
}

void fields(auto &io, WeightSource &source) {
  io.required("tensor", source.tensor);
  io.optional("first_row", source.firstRow);
  io.required("stored_rows", source.storedRows);
  io.optional("is_transposed", source.isTransposed);
}

void fields(auto &io, Weight &weight) {
  io.required("names", weight.names);
  fields(io, weight.shape);
  io.optional("gradient", weight.gradient);
  io.optional("sources", weight.sources);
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
  io.optional("scale", node.scale);
  io.optional("soft_cap", node.softCap);
  io.optional("causal", node.isCausal, true);
  io.optional("epsilon", node.epsilon);
  io.optional("offset", node.offset);
  io.optional("rotary_base", node.rotaryBase);
  io.optional("rotary_dim", node.rotaryDim);
  io.optional("interleaved", node.isInterleaved);
  io.optional("scaling", node.scaling);
  io.optional("padding", node.padding);
  io.optional("launch", node.launch);
  io.optional("output_columns", node.outputColumns);
  io.optional("output", node.output);
  if (node.kind == GraphNode::Kind::Activate)
    io.required("function", node.function);
}

void fields(auto &io, Graph &graph) {
  io.table("nodes", graph.nodes);
  io.required("results", graph.results);
}

void fields(auto &io, GemmChoice &choice) {
  io.required("kind", choice.kind);
  io.required("input_columns", choice.inputColumns);
  io.required("output_columns", choice.outputColumns);
  io.required("least_rows", choice.leastRows);
  io.required("most_rows", choice.mostRows);
  io.required("algorithm", choice.algorithm);
}

/// Of token counts, with both ends included.
void fields(auto &io, Range &range) {
  auto from = static_cast<int32_t>(range.begin);
  auto upTo = static_cast<int32_t>(range.end() - 1);
  io.required("from_tokens", from);
  io.required("up_to_tokens", upTo);
  range = {from, int64_t{upTo} - from + 1};
}

/// What a flowing program does not share with its plan.
struct Flow {
  Plan program;

  bool operator==(const Flow &) const = default;
};

void fields(auto &io, Flow &flow) {
  Plan &program = flow.program;
  io.required("serves", program.servedTokens);
  io.required("max_tokens", program.maxTokens);
  io.required("max_shard_rows", program.maxShardRows);
  io.required("scratch_bytes", program.scratchBytes);
  io.required("shared_bytes", program.sharedBytes);
  io.table("tensors", program.tensors);
  io.table("functions", program.functions);
  io.table("calls", program.calls);
  io.optionalTable("backward_calls", program.backwardCalls);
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
  io.optionalTable("backward_calls", plan.backwardCalls);
  io.optional("is_deterministic", plan.isDeterministic);
  io.optional("is_strategy_forced", plan.isStrategyForced);
  io.optionalTable("gemm_choices", plan.gemmChoices);
  std::optional<Flow> flow;
  if (!plan.flows.empty())
    flow = Flow{std::move(plan.flows.front())};
  io.optional("flow", flow);
  if (flow)
    setFlow(plan, std::move(flow->program));
  io.optional("reference", plan.reference);
}

} // namespace tpo::plan::schema
