#include "kernels/embed/Embed.h"
#include "plan/Binding.h"
#include "plan/validate/StepScope.h"
#include "support/Arithmetic.h"

namespace tpo::kernels {
namespace {

void verifyLookup(const LaunchScope &scope, BufferOperand ids, WeightOperand table,
                  BufferOperand rows) {
  const plan::WeightShape &shape = scope.weightOf(table);
  const int tp = scope.plan.tp;
  scope.place.require(shape.parts.size() == 1, "the table must be one part");
  if (scope.launch.has(ids))
    scope.place.requireNoCopies("the vocabulary", shape.parts.front(), tp);
  else
    scope.place.require(shape.parts.front().holders(tp) == tp,
                        "every rank must hold all rows of a position table");
  scope.requireSame(scope.nameOf(rows), scope.widthsOf(rows), "a row of the table",
                    scope.sizesOf({&shape.columns, 1}));
}

/// Of the tokens, those whose row of the table this rank holds, if all ids are equally likely.
double heldShare(const plan::Binding &binding, plan::WeightIndex table) {
  const plan::Extent &ids = binding.function.weights[table].parts.front();
  return static_cast<double>(ids.on(binding.rank, binding.plan.tp).count) / ids.size;
}

} // namespace

void Embed::verify(const LaunchScope &scope) const { verifyLookup(scope, ids, table, output); }

plan::Work Embed::workOf(const plan::Binding &binding, const plan::Launch &launch) const {
  const int64_t rowBytes = binding.columnsOf(launch[output]).count * byteSize(binding.plan.dtype);
  return {.extraBytes = heldShare(binding, launch[table]) * rowBytes};
}

void EmbedGrad::verify(const LaunchScope &scope) const {
  verifyLookup(scope, ids, table, outputGrad);
}

plan::Work EmbedGrad::workOf(const plan::Binding &binding, const plan::Launch &launch) const {
  // It reads each element of the gradient, and then writes it.
  return {.extraBytes = heldShare(binding, launch[table]) *
                        binding.columnsOf(launch[outputGrad]).count * (2 * floatBytes)};
}

} // namespace tpo::kernels
