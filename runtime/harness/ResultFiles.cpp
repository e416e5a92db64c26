#include "harness/ResultFiles.h"

#include "cpu/Row.h"
#include "harness/Values.h"

namespace tpo::harness {
namespace {

bool isLoss(const plan::Tensor &tensor) { return tensor.shape.space == plan::RowSpace::Single; }

Loss readLoss(const Output &totals) {
  const HostMatrix row = assemble(totals);
  return {row.values.front(), std::llround(row.values.back())};
}

} // namespace

std::optional<Loss> lossOf(const plan::Plan &plan, std::span<const Output> results) {
  const std::vector<const plan::Tensor *> tensors = resultTensorsOf(plan);
  for (size_t index = 0; index < tensors.size(); ++index)
    if (isLoss(*tensors[index]))
      return readLoss(results[index]);
  return std::nullopt;
}

ResultFiles::ResultFiles(const std::string &folder, const plan::Plan &plan,
                         const Checkpoint *checkpoint, int64_t tokens)
    : plan(plan), checkpoint(checkpoint) {
  createFolder(folder);
  SafetensorsWriter::Shapes outputs;
  for (const plan::Tensor *tensor : resultTensorsOf(plan))
    outputs[tensor->name] =
        isLoss(*tensor) ? std::vector<int64_t>()
                        : std::vector{tokens, tensor->shape.columnsOn(/*rank=*/0, /*tp=*/1)};
  outputFile.emplace(folder + "/outputs.safetensors", outputs);

  SafetensorsWriter::Shapes gradients;
  for (const Parameter &parameter : trainedParametersOf(plan))
    gradients[storedName(parameter)] = parameter.storedShape();
  if (plan.isTraining())
    gradientFile.emplace(folder + "/gradients.safetensors", gradients);
}

std::string ResultFiles::storedName(const Parameter &parameter) const {
  return checkpoint ? checkpoint->storedName(parameter.name) : parameter.source.tensor;
}

void ResultFiles::add(std::span<const Output> results, int64_t tokens) {
  auto result = results.begin();
  for (const plan::Tensor *tensor : resultTensorsOf(plan)) {
    if (isLoss(*tensor)) {
      losses[tensor->name] += readLoss(*result++);
      continue;
    }
    const HostMatrix rows = assemble(*result++);
    std::ranges::copy(rows.values,
                      outputFile->values(tensor->name).begin() + (writtenTokens * rows.columns));
  }
  writtenTokens += tokens;
}

void ResultFiles::writeGradient(const Parameter &parameter, const HostMatrix &gradient,
                                float factor) {
  const std::span<float> stored = gradientFile->values(storedName(parameter));
  const plan::WeightSource &source = parameter.source;
  const int64_t rowStride = source.isTransposed ? 1 : gradient.columns;
  const int64_t columnStride = source.isTransposed ? source.storedRows : 1;
  for (int64_t row = 0; row < gradient.rows; ++row)
    for (int64_t column = 0; column < gradient.columns; ++column)
      stored[((source.firstRow + row) * rowStride) + (column * columnStride)] +=
          gradient.values[(row * gradient.columns) + column] * factor;
}

void ResultFiles::finish(std::span<const Output> gradients) {
  float factor = 1;
  for (const auto &[name, loss] : losses) {
    outputFile->values(name).front() = static_cast<float>(loss.mean());
    factor = 1 / (lossGradient * static_cast<float>(std::max<int64_t>(loss.labelledTokens, 1)));
  }
  for (const int index : plan.tensorsWith(plan::Tensor::Role::InputGradient))
    runtime::cpu::scale(outputFile->values(plan.tensors[index].name), factor);
  auto gradient = gradients.begin();
  for (const Parameter &parameter : trainedParametersOf(plan))
    writeGradient(parameter, assemble(*gradient++), factor);

  if (gradientFile)
    gradientFile->commit();
  outputFile->commit();
}

} // namespace tpo::harness
