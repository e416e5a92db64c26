#pragma once

#include "harness/Model.h"
#include "harness/Slice.h"
#include "harness/Values.h"

#include <map>

namespace tpo::harness {

/// Everything that one rank passes to a launch, a forward or a backward: weights and their
/// gradients, and tensors and scratch memory for the plan's capacity. The backend, the plan and
/// what `values` refers to must outlive it.
class RankTensors {
public:
  RankTensors(Backend &backend, const plan::Plan &plan, Values values, int rank);

  /// Gives each of `count` calls tensors and saved memory of its own, so that all can be in flight.
  /// They share the weights, their gradients and the scratch memory. Call 0 always exists.
  void reserveCalls(size_t count);
  /// Writes the batch's inputs and the gradients of its outputs, and NaN wherever its steps write,
  /// so that reading something unwritten shows in the result. Waits until that is done.
  void prepare(const Batch &batch, size_t call = 0);
  /// Those of the weights, which are zero at first. Waits until that is done.
  void zeroGradients();

  /// These point into this object. A skewed batch's `prepare` may move the saved memory.
  [[nodiscard]] tpo_tensors_t view(size_t call = 0) const;
  [[nodiscard]] tpo_gradients_t gradients(size_t call = 0) const;
  [[nodiscard]] std::span<std::byte> saved(size_t call = 0) const;

  /// These wait for the backend's stream, and copy to the host. `index` counts `resultTensorsOf`.
  [[nodiscard]] Slice download(const Batch &batch, size_t index, size_t call = 0) const;
  [[nodiscard]] Slice downloadGradient(const Parameter &parameter) const;

  [[nodiscard]] int64_t allocatedBytes() const;

private:
  struct Activations {
    /// For each of the caller's roles, in the plan's order.
    std::map<plan::Tensor::Role, std::vector<void *>> tensors;
    Buffer saved;
    int64_t savedBytes = 0;
  };

  void *allocate(int64_t bytes);
  void reserveSaved(Activations &call, int64_t bytes);
  [[nodiscard]] int64_t elementsOf(const plan::Weight &weight) const;
  /// Rows of a parameter, and where they start in this rank's weight, in elements.
  struct Stretch {
    plan::Range rows;
    int64_t offset = 0;
  };
  /// One for each of the weight's groups.
  [[nodiscard]] std::vector<Stretch> stretchesOf(const Parameter &parameter) const;

  Backend &backend;
  const plan::Plan &plan;
  Values values;
  int rank;
  std::vector<Buffer> buffers;
  int64_t bufferBytes = 0;
  std::vector<void *> weights;
  /// Null for a frozen weight.
  std::vector<float *> weightGradients;
  std::vector<Activations> calls;
  void *scratch;
};

} // namespace tpo::harness
