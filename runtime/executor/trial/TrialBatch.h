#pragma once

#include "device/KernelCall.h"
#include "executor/Executable.h"

#include <map>

namespace tpo::runtime {

/// All that a pass needs, made up, so that a trial needs nothing of the engine's. All weights lie
/// in the same memory, and so do all their gradients.
class TrialBatch {
public:
  /// The last columns of some result's rows.
  struct Sample {
    int64_t columns = 0;
    std::vector<float> values;
    /// If not, only whether each is finite means anything.
    bool isRepeatable = true;
  };

  /// Throws `Error`, also if the device has no room.
  TrialBatch(const plan::Plan &plan, Group &group, int64_t mostTokens);

  /// Gives `executable` custom calls that pass their input on.
  void standIn(Executable &executable);
  /// Takes a batch of `count` tokens, and writes NaN wherever a pass writes. The group's arena is
  /// spared for a mirror that delivers no rows, since a GPU runs faster on NaN.
  void poison(int64_t count, bool sparesArena);
  /// A forward pass, and in training its backward.
  void launch(Executable &executable);
  [[nodiscard]] std::vector<Sample> sampleResults();

private:
  /// By element type, and whether the numbers are small, as a matrix of weights needs them.
  using PoolKey = std::pair<plan::DType, bool>;

  std::byte *allocate(int64_t bytes);
  void fillPools();
  void *inputFor(const plan::Tensor &tensor);
  void upload(void *destination, std::span<const std::byte> bytes);
  /// Copies `rows` rows of `bytes` each, as the compute lane's next kernel.
  void copyRows(void *destination, int64_t destinationPitch, const void *source,
                int64_t sourcePitch, int64_t rows, int64_t bytes);
  void passOn(const tpo_custom_call_t &call);
  [[nodiscard]] Sample sample(const std::byte *data, plan::DType element, int64_t rows,
                              int64_t columns);

  const plan::Plan &plan;
  Group &group;
  Device &device;
  void *const stream;
  const plan::Plan noPlan{};
  const std::unique_ptr<Kernels> kernels;
  KernelCall copier;

  std::vector<Memory> owned;
  std::map<PoolKey, std::span<std::byte>> pools;
  std::span<std::byte> scratch;
  std::span<std::byte> saved;
  std::span<std::byte> gradient;
  std::byte *samples = nullptr;
  /// What every row count in device memory is.
  std::span<std::byte> counts;

  std::vector<const void *> weights;
  std::vector<float *> weightGradients;
  std::map<plan::Tensor::Role, std::vector<void *>> tensors;
  std::vector<int64_t> lengths;
  int64_t tokens = 0;
};

/// Whether two schedules' results differ by no more than another order of addition explains.
bool doSamplesAgree(std::span<const TrialBatch::Sample> serial,
                    std::span<const TrialBatch::Sample> planned);

} // namespace tpo::runtime
