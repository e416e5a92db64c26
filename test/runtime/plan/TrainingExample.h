// A whole small model and its backward pass, written by hand, with a launch of every kernel.
#pragma once

#include "runtime/plan/Example.h"

namespace tpo::plan::training {

constexpr int64_t vocabulary = 37;
constexpr int64_t positions = 48;
constexpr int64_t hidden = 8;
constexpr int64_t capacity = 64;

/// Each has one variant. Those that work row by row have two blocks, all on the compute lane.
enum FunctionIndex { Front, Attend, Back, Total, BackGrad, AttendGrad, FrontGrad };

/// `Table` is tied to the LM head. With tp=4, pairs of ranks hold copies of a KV head.
enum WeightName { Table, Positions, NormWeight, NormBias, Qkv, QkvBias, QueryNorm, Out };

/// `Prompt` is an input that is added to the embeddings.
enum TensorName {
  Ids,
  Labels,
  Prompt,
  LossTotals,
  LossScale,
  PromptGrad,
  Stream,
  Normed,
  Projected,
  Query,
  Key,
  Value,
  Attended,
  Stats,
  Ordered,
  Active,
  Hidden,
  Logits,
  Losses,
  AttendedGrad,
  QueryGrad,
  KeyGrad,
  ValueGrad,
};

/// For a tp of 1, 2 or 4. A shard of over `capacity / 2` rows takes two windows.
Plan makePlan(int tp = 4);

inline Variant &variantOf(Plan &plan, int function) { return plan.functions[function].variants[0]; }

/// The function's `ordinal`-th step of this `kindName`.
inline Step &stepOf(Plan &plan, int function, std::string_view kind, int ordinal = 0) {
  for (Step &step : variantOf(plan, function).steps)
    if (kindName(step.operation) == kind && ordinal-- == 0)
      return step;
  throw std::logic_error("the example has no such step");
}

} // namespace tpo::plan::training
