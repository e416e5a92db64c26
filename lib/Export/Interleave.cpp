#include "Interleave.h"

#include "kernels/attention/Attention.h"
#include "kernels/copy/Copy.h"
#include "kernels/qk_norm_rope/QkNormRope.h"

#include "mlir/IR/Diagnostics.h"

namespace tpo {
namespace {

using namespace plan;
using kernels::attention;
using kernels::qkNormRope;
using kernels::qkNormRopeGrad;

const Shape &shapeOf(const Function &function, const Variant &variant, View view) {
  const int64_t local = view.buffer - std::ssize(function.arguments);
  return local < 0 ? function.arguments[view.buffer].shape : variant.buffers[local].shape;
}

struct QkvStack {
  std::vector<Extent> parts;
  int64_t headDim = 0;
};

std::vector<QkvStack> findStacks(const Plan &plan) {
  std::vector<QkvStack> stacks;
  for (const Function &function : plan.functions)
    for (const Variant &variant : function.variants)
      for (const Step &step : variant.steps)
        if (const Launch *launch =
                launchOf(plan.isFlowing ? kernels::blockAttention : attention, step.operation)) {
          QkvStack &stack = stacks.emplace_back(QkvStack{.headDim = (*launch)[attention.headDim]});
          for (const View view :
               {(*launch)[attention.query], (*launch)[attention.key], (*launch)[attention.value]})
            stack.parts.push_back(shapeOf(function, variant, view).parts[std::max(view.part, 0)]);
        }
  return stacks;
}

/// Only the steps that work head by head can reach one part of an interleaved buffer.
void replaceCopies(const Function &function, Variant &variant, const QkvStack &stack) {
  const auto isInterleavedPart = [&](View view) {
    const Shape &shape = shapeOf(function, variant, view);
    return view.part != View::allParts && shape.groups > 1 && shape.parts == stack.parts;
  };
  for (Step &step : variant.steps) {
    const Launch *copy = launchOf(kernels::copy, step.operation);
    if (copy == nullptr)
      continue;
    const View from = (*copy)[kernels::copy.input];
    const View to = (*copy)[kernels::copy.output];
    if (isInterleavedPart(from))
      step.operation = Launch(qkNormRope)
                           .set(qkNormRope.headDim, stack.headDim)
                           .set(qkNormRope.sections[0].input, from)
                           .set(qkNormRope.sections[0].output, to);
    else if (isInterleavedPart(to))
      step.operation = Launch(qkNormRopeGrad)
                           .set(qkNormRopeGrad.headDim, stack.headDim)
                           .set(qkNormRopeGrad.sections[0].outputGrad, from)
                           .set(qkNormRopeGrad.sections[0].inputGrad, to);
  }
}

void interleave(Plan &plan, const QkvStack &stack) {
  const auto mark = [&](auto &shape) {
    if (shape.parts == stack.parts)
      shape.groups = stack.parts.back().on(0, plan.tp).count / stack.headDim;
  };
  for (Tensor &tensor : plan.tensors)
    mark(tensor.shape);
  for (Weight &weight : plan.weights)
    mark(weight.shape);
  for (Function &function : plan.functions) {
    for (Argument &argument : function.arguments)
      mark(argument.shape);
    for (WeightShape &shape : function.weights)
      mark(shape);
    for (Variant &variant : function.variants) {
      for (Buffer &buffer : variant.buffers)
        mark(buffer.shape);
      replaceCopies(function, variant, stack);
    }
  }
}

} // namespace

mlir::LogicalResult interleaveQkv(Plan &plan, mlir::Location location) {
  for (const QkvStack &stack : findStacks(plan)) {
    const auto holdsStack = [&](const Weight &weight) { return weight.shape.parts == stack.parts; };
    if (std::ranges::none_of(plan.weights, holdsStack))
      return mlir::emitError(location,
                             "tpo.interleaved_qkv needs Q, K and V in one weight; make them three "
                             "linears of one input, in that order, and freeze all or none");
    interleave(plan, stack);
  }
  return mlir::success();
}

} // namespace tpo
