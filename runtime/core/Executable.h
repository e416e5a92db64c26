#pragma once

#include "core/Batch.h"
#include "core/StepRunner.h"

namespace tpo::runtime {

/// A plan made ready to run on one rank of a group.
class Executable {
public:
  Executable(std::shared_ptr<const plan::Plan> plan, std::shared_ptr<Group> group);

  /// See tpo_executable_launch. Throws `Error`.
  void launch(const tpo_batch_t &request, const tpo_tensors_t &tensors, void *stream);

private:
  /// Checks the caller's pointers, and notes where each of the plan's tensors lies.
  void locateTensors(const tpo_tensors_t &tensors);
  [[nodiscard]] int64_t bytesInBatch(const plan::Tensor &tensor) const;
  void enqueueCall(const plan::Call &call, const tpo_tensors_t &tensors);
  /// Ends a call that stopped half way, so that it cannot pass for a result.
  void breakGroup(const Error &cause);

  std::shared_ptr<const plan::Plan> plan;
  std::shared_ptr<Group> group;
  std::unique_ptr<Kernels> kernels;
  StepRunner runner;
  /// By function, then variant.
  std::vector<std::vector<PreparedVariant>> prepared;

  Batch batch;
  std::vector<std::byte *> addresses;
  Frame frame;
};

} // namespace tpo::runtime
