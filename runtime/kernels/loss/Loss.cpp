#include "kernels/loss/Loss.h"
#include "plan/Limits.h"
#include "plan/validate/StepScope.h"

namespace tpo::kernels {
namespace {

void verifyLogits(const LaunchScope &scope, BufferOperand logits) {
  const std::span<const plan::Extent> parts = scope.partsOf(scope.launch[logits]);
  scope.place.require(parts.size() == 1, "the logits must be one part");
  scope.place.requireNoCopies("the vocabulary", parts.front(), scope.plan.tp);
}

} // namespace

void LogitStats::verify(const LaunchScope &scope) const { verifyLogits(scope, logits); }

void Loss::verify(const LaunchScope &scope) const {
  const plan::Launch &launch = scope.launch;
  scope.place.requireWithin("vocabulary_size", launch[vocabularySize], 1, plan::limits::width);
  // Only steps listed earlier have passed their own rules.
  for (const plan::Step &earlier : std::span(scope.variant.steps.data(), &scope.step)) {
    const plan::Launch *source = launchOf(logitStats, earlier.operation);
    if (source == nullptr || (*source)[logitStats.stats].buffer != launch[stats].buffer)
      continue;
    const plan::Extent &vocabulary = scope.partsOf((*source)[logitStats.logits]).front();
    scope.place.require(vocabulary.size == launch[vocabularySize], "vocabulary_size is ",
                        launch[vocabularySize], ", but the logits have ", vocabulary.size,
                        " columns");
    scope.place.require(scope.plan.tp == 1 || vocabulary.isSplit() == launch.has(inbox),
                        "it has an inbox if, and only if, the vocabulary is split");
  }
}

void LossGrad::verify(const LaunchScope &scope) const { verifyLogits(scope, logits); }

} // namespace tpo::kernels
