#include "harness/files/ResultFiles.h"

#include "device/cpu/Blocks.h"
#include "device/cpu/Row.h"
#include "harness/Values.h"

namespace tpo::harness {
namespace {

/// Transposed, this many rows fill whole cache lines.
constexpr int64_t bandRows = 32;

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
    for (const StoredPart &part : partsOf(parameter))
      gradients[part.name] = part.shape;
  if (plan.isTraining())
    gradientFile.emplace(folder + "/gradients.safetensors", gradients);
}

StoredParts ResultFiles::partsOf(const Parameter &parameter) const {
  return checkpoint ? checkpoint->partsOf(parameter.name) : waysToStore(parameter).front();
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

void ResultFiles::writeGradient(const Parameter &parameter, const Output &gradient, float factor) {
  std::vector<float *> stored;
  for (const StoredPart &part : partsOf(parameter))
    stored.push_back(gradientFile->values(part.name).data());
  const plan::WeightSource &source = parameter.source;
  const int64_t each = source.storedRows / std::ssize(stored);
  const int64_t columns = parameter.columns.size;
  std::vector<float> band(bandRows * columns);
  runtime::cpu::forEachBlock({0, parameter.rows.size}, bandRows, [&](plan::Range rows) {
    assemble(gradient, rows, band);
    const std::span values = std::span(band).first(rows.count * columns);
    runtime::cpu::scale(values, factor);
    const int64_t firstRow = source.firstRow + rows.begin;
    if (!source.isTransposed) {
      for (int64_t row = firstRow; row < firstRow + rows.count; ++row)
        std::copy_n(&values[(row - firstRow) * columns], columns,
                    stored[row / each] + (row % each * columns));
      return;
    }
    for (int64_t column = 0; column < columns; ++column)
      for (int64_t row = 0; row < rows.count; ++row)
        stored.front()[(column * source.storedRows) + firstRow + row] =
            values[(row * columns) + column];
  });
}

void ResultFiles::finish(const std::function<Output(const Parameter &)> &gradientOf) {
  float factor = 1;
  for (const auto &[name, loss] : losses) {
    outputFile->values(name).front() = static_cast<float>(loss.mean());
    factor = 1 / (lossGradient * static_cast<float>(std::max<int64_t>(loss.labelledTokens, 1)));
  }
  for (const int index : plan.tensorsWith(plan::Tensor::Role::InputGradient))
    runtime::cpu::scale(outputFile->values(plan.tensors[index].name), factor);
  for (const Parameter &parameter : trainedParametersOf(plan))
    writeGradient(parameter, gradientOf(parameter), factor);

  if (gradientFile)
    gradientFile->commit();
  outputFile->commit();
}

} // namespace tpo::harness
