// The C API's plan functions.
#include "api/Handles.h"
#include "api/Sized.h"
#include "executor/ElementTypes.h"
#include "executor/EngineAttention.h"
#include "plan/Binding.h"
#include "plan/json/PlanJson.h"
#include "plan/memory/ScratchLayout.h"

using namespace tpo;
using namespace tpo::plan;
using runtime::attentionsOf;
using runtime::dtypeOf;
using runtime::guarded;
using runtime::readSized;
using runtime::required;
using runtime::writeSized;

namespace {

void checkIndex(const char *what, int32_t index, size_t count) {
  if (index < 0 || static_cast<size_t>(index) >= count)
    throw Error(ErrorKind::InvalidArgument, "there is no ", what, " ", index, "; the plan has ",
                count);
}

const Plan &planFor(const tpo_plan_t *handle, int32_t rank) {
  const Plan &plan = *required(handle, "plan").plan;
  checkIndex("rank", rank, plan.tp);
  return plan;
}

const Weight &weightAt(const Plan &plan, int32_t index) {
  checkIndex("weight", index, plan.weights.size());
  return plan.weights[index];
}

int32_t countOf(const Plan &plan, Tensor::Role role) {
  return static_cast<int32_t>(std::ranges::count(plan.tensors, role, &Tensor::role));
}

const Tensor &activationAt(const Plan &plan, tpo_tensor_kind_t kind, int32_t index) {
  const auto among = [&](Tensor::Role role, const char *what) -> const Tensor & {
    const std::vector<int> tensors = plan.tensorsWith(role);
    checkIndex(what, index, tensors.size());
    return plan.tensors[tensors[index]];
  };
  switch (kind) {
  case TPO_INPUT:
    return among(Tensor::Role::Input, "input");
  case TPO_OUTPUT:
    return among(Tensor::Role::Output, "output");
  case TPO_OUTPUT_GRADIENT:
    return among(Tensor::Role::OutputGradient, "output gradient");
  case TPO_INPUT_GRADIENT:
    return among(Tensor::Role::InputGradient, "input gradient");
  default:
    throw Error(ErrorKind::InvalidArgument, "there is no tensor kind ", static_cast<int>(kind));
  }
}

int64_t rowsOf(const Plan &plan, const Tensor &tensor) {
  const Shape &shape = tensor.shape;
  if (const std::optional<Head> head = findHead(plan);
      head && &plan.tensors[head->logits] == &tensor)
    return TPO_ROWS_LOGITS;
  if (shape.space == RowSpace::Single)
    return TPO_ROWS_SINGLE;
  return shape.space == RowSpace::Shard ? TPO_ROWS_SHARD : TPO_ROWS_BATCH;
}

tpo_part_info_t describePart(const Weight &weight, int32_t part, int rank, int tp) {
  checkIndex("part", part, weight.names.size());
  const Range rows = weight.shape.parts[part].on(rank, tp);
  const Range columns = weight.shape.columns.on(rank, tp);
  const WeightSource *stored = weight.sources.empty() ? nullptr : &weight.sources[part];
  return {.name = weight.names[part].c_str(),
          .first_row = rows.begin,
          .rows = rows.count,
          .first_column = columns.begin,
          .columns = columns.count,
          .source_name = (stored ? stored->tensor : weight.names[part]).c_str(),
          .source_first_row = stored ? stored->firstRow : 0,
          .source_rows = stored ? stored->storedRows : weight.shape.parts[part].size,
          .source_is_transposed = stored && stored->isTransposed};
}

} // namespace

tpo_status_t tpo_plan_load(const char *path, tpo_plan_t **plan) {
  return guarded([&] {
    tpo_plan_t *&result = required(plan, "plan");
    result = new tpo_plan_t{std::make_shared<const Plan>(loadPlan(&required(path, "path")))};
  });
}

tpo_status_t tpo_plan_parse(const char *json, size_t bytes, tpo_plan_t **plan) {
  return guarded([&] {
    tpo_plan_t *&result = required(plan, "plan");
    result =
        new tpo_plan_t{std::make_shared<const Plan>(parsePlan({&required(json, "json"), bytes}))};
  });
}

void tpo_plan_destroy(tpo_plan_t *plan) { delete plan; }

tpo_status_t tpo_plan_get_info(const tpo_plan_t *plan, tpo_plan_info_t *info) {
  return guarded([&] {
    const Plan &source = *required(plan, "plan").plan;
    writeSized(info, "info",
               {.tp = source.tp,
                .dtype = dtypeOf(source.dtype),
                .max_tokens = source.maxTokens,
                .shared_bytes = source.sharedBytes,
                .scratch_bytes = source.scratchBytes,
                .input_count = countOf(source, Tensor::Role::Input),
                .output_count = countOf(source, Tensor::Role::Output),
                .weight_count = static_cast<int32_t>(source.weights.size()),
                .output_gradient_count = countOf(source, Tensor::Role::OutputGradient),
                .input_gradient_count = countOf(source, Tensor::Role::InputGradient),
                .is_training = source.isTraining(),
                .attention_count = static_cast<int32_t>(attentionsOf(source, 0).size()),
                .max_positions = runtime::positionsOf(source),
                .target_count = static_cast<int32_t>(plan->targets.size())});
  });
}

tpo_status_t tpo_plan_get_tensor(const tpo_plan_t *plan, int32_t rank, tpo_tensor_kind_t kind,
                                 int32_t index, tpo_tensor_info_t *info) {
  return guarded([&] {
    const Plan &source = planFor(plan, rank);
    if (kind == TPO_WEIGHT) {
      const Weight &weight = weightAt(source, index);
      writeSized(info, "info",
                 {.rows = weight.shape.rowsOn(rank, source.tp),
                  .columns = weight.shape.columns.on(rank, source.tp).count,
                  .part_count = static_cast<int32_t>(weight.shape.parts.size()),
                  .dtype = dtypeOf(source.elementOf(weight.shape)),
                  .has_gradient = weight.gradient != Gradient::None,
                  .group_count = static_cast<int32_t>(weight.shape.groups),
                  .can_round_gradient = plan->roundings[index] != runtime::Rounding::None});
      return;
    }
    const Tensor &tensor = activationAt(source, kind, index);
    const Shape &shape = tensor.shape;
    const bool isRead = std::ranges::any_of(source.backwardCalls, [&](const Call &call) {
      return std::ranges::count(call.arguments, &tensor - source.tensors.data()) > 0;
    });
    writeSized(info, "info",
               {.rows = rowsOf(source, tensor),
                .columns = shape.columnsOn(rank, source.tp),
                .part_count = static_cast<int32_t>(shape.parts.size()),
                .dtype = dtypeOf(source.elementOf(shape)),
                .is_read_by_backward = isRead});
  });
}

tpo_status_t tpo_plan_get_part(const tpo_plan_t *plan, int32_t rank, tpo_tensor_kind_t kind,
                               int32_t index, int32_t part, tpo_part_info_t *info) {
  return guarded([&] {
    const Plan &source = planFor(plan, rank);
    if (kind == TPO_WEIGHT) {
      writeSized(info, "info", describePart(weightAt(source, index), part, rank, source.tp));
      return;
    }
    const Tensor &tensor = activationAt(source, kind, index);
    checkIndex("part", part, tensor.shape.parts.size());
    const Range columns = tensor.shape.parts[part].on(rank, source.tp);
    writeSized(info, "info",
               {sizeof(*info), tensor.name.c_str(), 0, 0, columns.begin, columns.count});
  });
}

tpo_status_t tpo_plan_get_attention(const tpo_plan_t *plan, int32_t rank, int32_t layer,
                                    tpo_attention_info_t *info) {
  return guarded([&] {
    const auto attentions = attentionsOf(planFor(plan, rank), rank);
    checkIndex("attention", layer, attentions.size());
    writeSized(info, "info", attentions[layer]);
  });
}

tpo_status_t tpo_plan_get_scratch_bytes(const tpo_plan_t *plan, int64_t tokens, int64_t *bytes) {
  return guarded([&] {
    const Plan &source = *required(plan, "plan").plan;
    if (tokens < 0 || tokens > source.maxTokens)
      throw Error(ErrorKind::InvalidArgument, "a batch of the plan has 0 to ", source.maxTokens,
                  " tokens, not ", tokens);
    int64_t most = ScratchLayout(source).packFor(tokens);
    for (const Plan &flow : source.flows)
      most = std::max(most, ScratchLayout(flow).packFor(tokens));
    if (plan->serial)
      most = std::max(most, ScratchLayout(*plan->serial).packFor(tokens));
    required(bytes, "bytes") = most;
  });
}

tpo_status_t tpo_plan_get_saved_bytes(const tpo_plan_t *plan, int32_t rank,
                                      const tpo_batch_t *batch, int64_t *bytes) {
  return guarded([&] {
    const Plan &source = planFor(plan, rank);
    runtime::Batch checked(source);
    checked.assign(readSized(batch, "batch"));
    required(bytes, "bytes") = savedBytes(source, checked.tokens(), checked.shardRows[rank]);
  });
}
