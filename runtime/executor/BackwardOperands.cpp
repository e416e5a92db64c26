// The steps that only a backward pass has, as `StepOperands` launches them.
#include "executor/StepOperands.h"

namespace tpo::runtime {

using namespace plan;

float *StepOperands::gradient(std::optional<WeightIndex> index) const {
  return index ? memory->gradients[*index] : nullptr;
}

void StepOperands::enqueue(const LossGrad &grad) {
  forEachBatchOfRuns(grad.logits, grad.logitsGrad, [&] {
    kernels.lossGrad({.runs = runs,
                      .logits = windowMatrix(grad.logits),
                      .labels = byToken(grad.labels),
                      .losses = matrixAt(grad.losses, 0),
                      .scale = static_cast<const float *>(matrix(grad.scale).data),
                      .vocabulary = vocabularyOf(grad.logits),
                      .logitsGrad = windowMatrix(grad.logitsGrad)});
  });
}

void StepOperands::enqueue(const WeightGrad &grad) {
  kernels.weightGrad(
      {rowCount, matrix(grad.outputGrad), matrix(grad.input), gradient(grad.weight)});
}

void StepOperands::enqueue(const BiasGrad &grad) {
  kernels.biasGrad({rowCount, matrix(grad.outputGrad), gradient(grad.bias)});
}

void StepOperands::enqueue(const NormGrad &grad) {
  kernels.normGrad({.rows = rowCount,
                    .addends = partials(grad.outputGrad, grad.inbox),
                    .input = matrix(grad.input),
                    .normWeight = weight(grad.norm.weight),
                    .epsilon = grad.norm.epsilon,
                    .isCentered = grad.norm.isCentered,
                    .residual = matrix(grad.residual),
                    .inputGrad = matrix(grad.inputGrad),
                    .weightGrad = gradient(grad.norm.weight),
                    .biasGrad = gradient(grad.norm.bias)});
}

void StepOperands::enqueue(const ActivateGrad &grad) {
  kernels.activateGrad({rowCount, grad.function, matrix(grad.outputGrad), matrix(grad.input),
                        matrix(grad.multiplier), matrix(grad.inputGrad),
                        matrix(grad.multiplierGrad)});
}

void StepOperands::enqueue(const HeadsGrad &grad) {
  std::array<HeadsGradCall::Section, Heads::maxSections> sections;
  size_t count = 0;
  for (const HeadsGrad::Section &section : grad.sections)
    sections[count++] = {.outputGrad = windowMatrix(section.outputGrad),
                         .input = windowMatrix(section.input),
                         .normWeight = section.norm ? weight(section.norm->weight) : nullptr,
                         .epsilon = section.norm ? section.norm->epsilon : 0,
                         .rotaryBase = section.rotaryBase.value_or(0),
                         .scaling = section.scaling,
                         .inputGrad = windowMatrix(section.inputGrad),
                         .weightGrad = section.norm ? gradient(section.norm->weight) : nullptr,
                         .inputInterleaving = interleavingOf(section.input),
                         .inputGradInterleaving = interleavingOf(section.inputGrad)};
  forEachBatchOfRuns(grad.sections.front().outputGrad, grad.sections.front().inputGrad, [&] {
    kernels.headsGrad({runs, grad.headDim, std::span(sections).first(count)});
  });
}

void StepOperands::enqueue(const AttentionGrad &grad) {
  kernels.attentionGrad(
      {.forward = {matrix(grad.query), matrix(grad.key), matrix(grad.value), matrix(grad.output),
                   grad.headDim, grad.window, matrix(grad.stats)},
       .outputGrad = matrix(grad.outputGrad),
       .queryGrad = matrix(grad.queryGrad),
       .keyGrad = matrix(grad.keyGrad),
       .valueGrad = matrix(grad.valueGrad)});
}

void StepOperands::enqueue(const EmbedGrad &grad) {
  forEachBatchOfRuns(grad.outputGrad, grad.outputGrad, [&] {
    kernels.embedGrad({runs, byToken(grad.ids), vocabularyOf(grad.table),
                       windowMatrix(grad.outputGrad), gradient(grad.table),
                       grad.padding.value_or(-1)});
  });
}

} // namespace tpo::runtime
