// The C API's plan functions.
#include "core/Handles.h"
#include "core/Status.h"
#include "plan/PlanJson.h"

using namespace tpo;
using namespace tpo::plan;
using runtime::guarded;
using runtime::required;
using runtime::sized;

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

const Tensor &activationAt(const Plan &plan, tpo_tensor_kind_t kind, int32_t index) {
  const bool isInput = kind == TPO_INPUT;
  const std::vector<int> tensors =
      plan.tensorsWith(isInput ? Tensor::Role::Input : Tensor::Role::Output);
  checkIndex(isInput ? "input" : "output", index, tensors.size());
  return plan.tensors[tensors[index]];
}

tpo_dtype_t dtypeOf(const Plan &plan) {
  if (plan.dtype == DType::F32)
    return TPO_F32;
  return plan.dtype == DType::F16 ? TPO_F16 : TPO_BF16;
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
    sized(info, "info") = {
        .struct_size = sizeof(*info),
        .tp = source.tp,
        .dtype = dtypeOf(source),
        .max_tokens = source.maxTokens,
        .shared_bytes = source.sharedBytes,
        .scratch_bytes = source.scratchBytes,
        .input_count = static_cast<int32_t>(source.tensorsWith(Tensor::Role::Input).size()),
        .output_count = static_cast<int32_t>(source.tensorsWith(Tensor::Role::Output).size()),
        .weight_count = static_cast<int32_t>(source.weights.size())};
  });
}

tpo_status_t tpo_plan_get_tensor(const tpo_plan_t *plan, int32_t rank, tpo_tensor_kind_t kind,
                                 int32_t index, tpo_tensor_info_t *info) {
  return guarded([&] {
    const Plan &source = planFor(plan, rank);
    if (kind == TPO_WEIGHT) {
      const WeightShape &shape = weightAt(source, index).shape;
      sized(info, "info") = {sizeof(*info), shape.rowsOn(rank, source.tp),
                             shape.columns.on(rank, source.tp).count,
                             static_cast<int32_t>(shape.parts.size())};
      return;
    }
    const Shape &shape = activationAt(source, kind, index).shape;
    sized(info, "info") = {
        sizeof(*info), shape.space == RowSpace::Shard ? TPO_ROWS_SHARD : TPO_ROWS_BATCH,
        shape.columnsOn(rank, source.tp), static_cast<int32_t>(shape.parts.size())};
  });
}

tpo_status_t tpo_plan_get_part(const tpo_plan_t *plan, int32_t rank, tpo_tensor_kind_t kind,
                               int32_t index, int32_t part, tpo_part_info_t *info) {
  return guarded([&] {
    const Plan &source = planFor(plan, rank);
    if (kind == TPO_WEIGHT) {
      const Weight &weight = weightAt(source, index);
      checkIndex("part", part, weight.names.size());
      const Range rows = weight.shape.parts[part].on(rank, source.tp);
      const Range columns = weight.shape.columns.on(rank, source.tp);
      sized(info, "info") = {sizeof(*info), weight.names[part].c_str(),
                             rows.begin,    rows.count,
                             columns.begin, columns.count};
      return;
    }
    const Tensor &tensor = activationAt(source, kind, index);
    checkIndex("part", part, tensor.shape.parts.size());
    const Range columns = tensor.shape.parts[part].on(rank, source.tp);
    sized(info, "info") = {sizeof(*info), tensor.name.c_str(), 0, 0, columns.begin, columns.count};
  });
}
