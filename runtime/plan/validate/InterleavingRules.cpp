// Which steps may touch a shape whose parts are interleaved.
#include "plan/Operands.h"
#include "plan/validate/StepScope.h"

namespace tpo::plan::rules {
namespace {

/// Checks the operands that a step can take interleaved, and lists the others in `plain`.
struct Takers {
  const StepScope &scope;
  std::vector<View> plain;

  void takeHeads(View view, int64_t headDim) const {
    const int64_t groups = scope.shapeOf(view.buffer).groups;
    if (groups == 1)
      return;
    scope.place.require(view.part != View::allParts, "it must take interleaved buffer ",
                        view.buffer, " part by part");
    scope.requireWholeHeads("a group", Widths(scope.plan.tp, scope.widthsOf(view)[0] / groups),
                            headDim);
  }

  void takeWhole(View view, const auto &other) const {
    const Shape &shape = scope.shapeOf(view.buffer);
    scope.place.require(
        shape.groups == other.groups &&
            (shape.groups == 1 || (view.part == View::allParts && shape.parts == other.parts)),
        "buffer ", view.buffer, " is not interleaved as the step's other operands are");
  }

  void operator()(const Heads &heads) {
    for (const Heads::Section &section : heads.sections) {
      takeHeads(section.input, heads.headDim);
      plain.push_back(section.output);
    }
  }

  void operator()(const HeadsGrad &grad) {
    for (const HeadsGrad::Section &section : grad.sections) {
      plain.push_back(section.outputGrad);
      takeHeads(section.inputGrad, grad.headDim);
      if (section.input)
        takeHeads(*section.input, grad.headDim);
    }
  }

  void operator()(const Gemm &gemm) {
    const View stacked = gemm.transposesWeight ? gemm.input : gemm.output;
    plain.push_back(gemm.transposesWeight ? gemm.output : gemm.input);
    takeWhole(stacked, scope.weightAt(gemm.weight));
    if (gemm.bias)
      takeWhole(stacked, scope.weightAt(*gemm.bias));
  }

  void operator()(const WeightGrad &grad) {
    plain.push_back(grad.input);
    takeWhole(grad.outputGrad, scope.weightAt(grad.weight));
  }

  void operator()(const BiasGrad &grad) { takeWhole(grad.outputGrad, scope.weightAt(grad.bias)); }

  void operator()(const Copy &copy) {
    takeWhole(copy.input, scope.shapeOf(copy.output.buffer));
    takeWhole(copy.output, scope.shapeOf(copy.input.buffer));
  }

  void operator()(const auto & /*other*/) {
    const Operands operands = operandsOf(scope.step.operation);
    plain = operands.reads;
    plain.insert(plain.end(), operands.writes.begin(), operands.writes.end());
  }
};

} // namespace

void checkInterleaving(const StepScope &scope) {
  Takers takers{scope};
  std::visit(takers, scope.step.operation);
  for (const View view : takers.plain)
    scope.place.require(scope.shapeOf(view.buffer).groups == 1, "it cannot take buffer ",
                        view.buffer, ", whose parts are interleaved");
}

} // namespace tpo::plan::rules
