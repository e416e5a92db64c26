#pragma once

#include "core/EngineAttention.h"
#include "core/GradientSum.h"
#include "core/StepRunner.h"
#include "core/TensorTable.h"

namespace tpo::runtime {

/// A plan made ready to run on one rank of a group. Its functions throw `Error`.
class Executable {
public:
  Executable(std::shared_ptr<const plan::Plan> plan, std::shared_ptr<Group> group);
  Executable(const Executable &) = delete;
  Executable &operator=(const Executable &) = delete;

  /// See tpo_executable_launch.
  void launch(const tpo_batch_t &request, const tpo_tensors_t &tensors, void *stream);
  /// See tpo_executable_forward and tpo_executable_backward.
  void run(const Pass &pass);
  /// See tpo_executable_set_attention.
  void setAttention(tpo_attention_fn callback, void *context);

  [[nodiscard]] int64_t deviceBytes() const { return kernels->allocatedBytes(); }

private:
  /// Refuses a bad argument before anything is enqueued.
  void accept(const Pass &pass);
  void enqueuePass(const Pass &pass);
  void enqueueCall(const plan::Call &call, const Pass &pass);
  /// Ends a pass that stopped half way, so that it cannot pass for a result.
  void breakGroup(const Error &cause);

  std::shared_ptr<const plan::Plan> plan;
  std::shared_ptr<Group> group;
  std::unique_ptr<Kernels> kernels;
  StepRunner runner;
  GradientSum gradientSum;
  std::optional<EngineAttention> engineAttention;
  /// By function, then variant.
  std::vector<std::vector<PreparedVariant>> prepared;

  Batch batch;
  TensorTable table;
  Frame frame;
};

} // namespace tpo::runtime
