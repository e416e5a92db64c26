#pragma once

#include "harness/Slice.h"
#include "harness/files/Checkpoint.h"

namespace tpo::harness {

/// The cross-entropy of some batches.
struct Loss {
  double sum = 0;
  int64_t labelledTokens = 0;

  /// 0 where nothing is labelled.
  [[nodiscard]] double mean() const {
    return sum / static_cast<double>(std::max<int64_t>(labelledTokens, 1));
  }
  Loss &operator+=(const Loss &other) {
    sum += other.sum;
    labelledTokens += other.labelledTokens;
    return *this;
  }
};

/// Takes one entry for each of `resultTensorsOf(plan)`. Nothing if none of them is a loss.
std::optional<Loss> lossOf(const plan::Plan &plan, std::span<const Output> results);

/// A run's results as f32 safetensors, in a folder.
///
/// outputs.safetensors has every output and every input's gradient, with the rows of all batches in
/// order, and a loss as its mean. gradients.safetensors, for a training plan, has the parameters'
/// gradients as the checkpoint names and shapes them. Where there is a loss, all gradients are of
/// its mean over the batches.
class ResultFiles {
public:
  /// Changes no file that exists. `checkpoint` may be null; it and `plan` must outlive this.
  ResultFiles(const std::string &folder, const plan::Plan &plan, const Checkpoint *checkpoint,
              int64_t tokens);

  /// Takes the next batch's entries for `resultTensorsOf(plan)`.
  void add(std::span<const Output> results, int64_t tokens);
  /// Asks for the sums of `trainedParametersOf(plan)` one at a time, and puts the files in place.
  void finish(const std::function<Output(const Parameter &)> &gradientOf);

private:
  [[nodiscard]] StoredParts partsOf(const Parameter &parameter) const;
  void writeGradient(const Parameter &parameter, const Output &gradient, float factor);

  const plan::Plan &plan;
  const Checkpoint *checkpoint;
  std::optional<SafetensorsWriter> outputFile;
  std::optional<SafetensorsWriter> gradientFile;
  int64_t writtenTokens = 0;
  /// By the name of the output.
  std::map<std::string, Loss> losses;
};

} // namespace tpo::harness
