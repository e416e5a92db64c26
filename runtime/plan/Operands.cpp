#include "plan/Operands.h"

namespace tpo::plan {
namespace {

constexpr bool backToBack = true;
constexpr bool inRuns = false;

std::vector<View> present(std::initializer_list<std::optional<View>> candidates) {
  std::vector<View> views;
  for (const std::optional<View> &view : candidates)
    if (view)
      views.push_back(*view);
  return views;
}

void addContributions(Operands &operands, const RmsNorm &norm, View source) {
  operands.contributions.push_back({norm.weight, source, /*isOptional=*/true});
  if (norm.bias)
    operands.contributions.push_back({*norm.bias, source, /*isOptional=*/true});
}

Operands of(const Gemm &op) { return {{op.input}, {op.output}, backToBack}; }

Operands of(const Combine &op) {
  return {present({op.input, op.residual}), present({op.sum, op.normed}), backToBack, op.inbox};
}

Operands of(const Activate &op) {
  return {present({op.input, op.multiplier}), {op.output}, backToBack};
}

Operands of(const Heads &op) {
  Operands operands;
  for (const Heads::Section &section : op.sections) {
    operands.reads.push_back(section.input);
    operands.writes.push_back(section.output);
  }
  return operands;
}

Operands of(const Copy &op) { return {{op.input}, {op.output}, inRuns}; }

Operands of(const Attention &op) {
  return {{op.query, op.key, op.value}, present({op.output, op.stats}), backToBack};
}

Operands of(const Embed &op) { return {present({op.ids}), {op.output}, inRuns}; }
Operands of(const LogitStats &op) { return {{op.logits, op.labels}, {op.stats}, inRuns}; }
Operands of(const Loss &op) { return {{op.stats, op.labels}, {op.result}, inRuns, op.inbox}; }
Operands of(const LossSum &op) { return {{op.losses, op.labels}, {op.totals}, backToBack}; }

Operands of(const LossGrad &op) {
  return {{op.logits, op.labels, op.losses, op.scale}, {op.logitsGrad}, inRuns};
}

Operands of(const WeightGrad &op) {
  return {{op.outputGrad, op.input}, {}, backToBack, std::nullopt, {{op.weight, op.outputGrad}}};
}

Operands of(const BiasGrad &op) {
  return {{op.outputGrad}, {}, backToBack, std::nullopt, {{op.bias, op.outputGrad}}};
}

Operands of(const NormGrad &op) {
  Operands operands{
      present({op.outputGrad, op.input, op.residual}), {op.inputGrad}, backToBack, op.inbox};
  addContributions(operands, op.norm, op.outputGrad);
  return operands;
}

Operands of(const ActivateGrad &op) {
  return {present({op.outputGrad, op.input, op.multiplier}),
          present({op.inputGrad, op.multiplierGrad}), backToBack};
}

Operands of(const HeadsGrad &op) {
  Operands operands;
  for (const HeadsGrad::Section &section : op.sections) {
    operands.reads.push_back(section.outputGrad);
    if (section.input)
      operands.reads.push_back(*section.input);
    operands.writes.push_back(section.inputGrad);
    if (section.norm)
      addContributions(operands, *section.norm, section.outputGrad);
  }
  return operands;
}

Operands of(const AttentionGrad &op) {
  return {{op.query, op.key, op.value, op.output, op.stats, op.outputGrad},
          {op.queryGrad, op.keyGrad, op.valueGrad},
          backToBack};
}

Operands of(const EmbedGrad &op) {
  return {present({op.outputGrad, op.ids}), {}, inRuns, std::nullopt, {{op.table, op.outputGrad}}};
}

Operands of(const Send & /*op*/) { return {}; }
Operands of(const Signal & /*op*/) { return {}; }
Operands of(const Wait & /*op*/) { return {}; }
Operands of(const Collective & /*op*/) { return {}; }

} // namespace

Operands operandsOf(const Operation &operation) {
  return std::visit([](const auto &op) { return of(op); }, operation);
}

bool needsComputeLane(const Operation &operation) {
  return isAnyOf<Gemm, WeightGrad, Attention, AttentionGrad, Collective>(operation);
}

} // namespace tpo::plan
