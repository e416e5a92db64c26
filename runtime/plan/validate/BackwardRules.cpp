// The rules of the steps in BackwardSteps.h. A gradient has the shape of what it is the gradient
// of, so most of them are the rules of the forward step.
#include "plan/validate/StepScope.h"

namespace tpo::plan::rules {

void check(const StepScope &scope, const LossGrad &grad) {
  scope.requireLogits(grad.logits);
  scope.requireIds("the labels", grad.labels);
  scope.requirePairs("the losses", grad.losses);
  scope.requireByToken("the losses", grad.losses);
  scope.requireTotals("the scale", grad.scale);
  scope.requireSame("the logits' gradient", scope.widthsOf(grad.logitsGrad), "a row of logits",
                    scope.widthsOf(grad.logits));
}

void check(const StepScope &scope, const WeightGrad &grad) {
  check(scope, Gemm{.input = grad.input, .weight = grad.weight, .output = grad.outputGrad});
}

void check(const StepScope &scope, const BiasGrad &grad) {
  scope.requireSame("the bias", scope.vectorAt(grad.bias), "the output's gradient",
                    scope.widthsOf(grad.outputGrad));
}

void check(const StepScope &scope, const NormGrad &grad) {
  const Widths input = scope.widthsOf(grad.input);
  scope.requireSameAsInput("the output's gradient", grad.outputGrad, input);
  scope.requireSameAsInput("the residual", grad.residual, input);
  scope.requireSameAsInput("the input's gradient", grad.inputGrad, input);
  scope.requireNorm(grad.norm, "the input", input);
  if (grad.inbox)
    scope.requireInbox(*grad.inbox, input);
}

void check(const StepScope &scope, const ActivateGrad &grad) {
  check(scope, Activate{grad.function, grad.input, grad.multiplier, grad.outputGrad});
  scope.place.require(grad.multiplier || !grad.multiplierGrad,
                      "multiplier_grad needs a multiplier");
  const Widths input = scope.widthsOf(grad.input);
  scope.requireSameAsInput("the input's gradient", grad.inputGrad, input);
  scope.requireSameAsInput("the multiplier's gradient", grad.multiplierGrad, input);
}

void check(const StepScope &scope, const HeadsGrad &grad) {
  Heads forward{grad.headDim};
  for (const HeadsGrad::Section &section : grad.sections) {
    forward.sections.push_back(
        {section.inputGrad, section.norm, section.rotaryBase, section.outputGrad, section.scaling});
    scope.place.require(section.norm.has_value() == section.input.has_value(),
                        "norm and input must come together");
    if (!section.input)
      continue;
    scope.place.require(scope.orderOf(section.input->buffer) ==
                            scope.orderOf(section.inputGrad.buffer),
                        "an input must be in the row space of its gradient");
    scope.requireSameAsInput("the input's gradient", section.inputGrad,
                             scope.widthsOf(*section.input));
  }
  check(scope, forward);
}

void check(const StepScope &scope, const AttentionGrad &grad) {
  check(scope, Attention{grad.query, grad.key, grad.value, grad.output, grad.headDim, grad.window,
                         grad.stats});
  const Widths query = scope.widthsOf(grad.query);
  const Widths key = scope.widthsOf(grad.key);
  scope.requireSame("the output's gradient", scope.widthsOf(grad.outputGrad), "the query", query);
  scope.requireSame("the query's gradient", scope.widthsOf(grad.queryGrad), "the query", query);
  scope.requireSame("the key's gradient", scope.widthsOf(grad.keyGrad), "the key", key);
  scope.requireSame("the value's gradient", scope.widthsOf(grad.valueGrad), "the key", key);
}

void check(const StepScope &scope, const EmbedGrad &grad) {
  check(scope, Embed{grad.ids, grad.table, grad.outputGrad});
}

} // namespace tpo::plan::rules
