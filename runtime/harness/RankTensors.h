#pragma once

#include "harness/Backend.h"
#include "harness/Batch.h"
#include "harness/Seeds.h"
#include "harness/Slice.h"

namespace tpo::harness {

/// Everything that one rank passes to a launch: seeded weights, and inputs, outputs and scratch
/// memory for the plan's capacity. The constructor's arguments must outlive it.
class RankTensors {
public:
  RankTensors(Backend &backend, const plan::Plan &plan, const Seeds &seeds, int rank);

  /// Gives each of `count` calls inputs and outputs of its own, so that all can be in flight. They
  /// share the weights and the scratch memory. Call 0 always exists.
  void reserveCalls(size_t count);
  /// Writes the batch's inputs, and NaN everywhere else but in the weights, so that reading
  /// something unwritten shows in the result. Waits until that is done.
  void prepare(const Batch &batch, size_t call = 0);
  /// Points into this object.
  [[nodiscard]] tpo_tensors_t view(size_t call = 0) const;
  /// Waits for the backend's stream, and copies output number `index` to the host.
  [[nodiscard]] Slice download(const Batch &batch, size_t index, size_t call = 0) const;

private:
  struct Activations {
    std::vector<void *> inputs;
    std::vector<void *> outputs;
  };

  void *allocate(int64_t bytes);
  void fillWeight(const plan::Weight &weight, void *data);
  void fillInput(const plan::Tensor &tensor, const Batch &batch, void *data);

  Backend &backend;
  const plan::Plan &plan;
  const Seeds &seeds;
  int rank;
  std::vector<int> inputTensors;
  std::vector<int> outputTensors;
  std::vector<Buffer> buffers;
  std::vector<void *> weights;
  std::vector<Activations> calls;
  void *scratch;
};

} // namespace tpo::harness
