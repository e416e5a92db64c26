#include "plan/Operands.h"

namespace tpo::plan {
namespace {

std::vector<View> present(std::initializer_list<std::optional<View>> candidates) {
  std::vector<View> views;
  for (const std::optional<View> &view : candidates)
    if (view)
      views.push_back(*view);
  return views;
}

} // namespace

Operands operandsOf(const Operation &operation) {
  return std::visit(
      Overloaded{[](const Gemm &op) { return Operands{{op.input}, {op.output}, true}; },
                 [](const Combine &op) {
                   return Operands{present({op.input, op.residual}), present({op.sum, op.normed}),
                                   true};
                 },
                 [](const Activate &op) {
                   return Operands{present({op.input, op.multiplier}), {op.output}, true};
                 },
                 [](const Heads &op) {
                   Operands operands;
                   for (const Heads::Section &section : op.sections) {
                     operands.reads.push_back(section.input);
                     operands.writes.push_back(section.output);
                   }
                   return operands;
                 },
                 [](const Copy &op) { return Operands{{op.input}, {op.output}, false}; },
                 [](const Attention &op) {
                   return Operands{{op.query, op.key, op.value}, {op.output}, true};
                 },
                 [](const auto & /*communication*/) { return Operands{}; }},
      operation);
}

} // namespace tpo::plan
