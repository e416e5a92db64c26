#pragma once

#include "executor/Buckets.h"
#include "executor/CustomCalls.h"
#include "executor/EngineAttention.h"
#include "executor/GradientSum.h"
#include "executor/flow/FlowTensors.h"
#include "executor/steps/StepRunner.h"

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
  /// See tpo_executable_prepare_replay.
  void prepareReplay(int64_t bucketTokens, const tpo_batch_t &request, void *stream);
  /// See tpo_executable_set_attention_with_features.
  void setAttention(tpo_attention_fn callback, void *context, uint32_t features = 0);
  /// See tpo_executable_set_target.
  void setTarget(std::string_view name, const tpo_target_t &target) {
    customCalls.setTarget(name, target);
  }

  /// From now on every batch runs by regions, as it would with the engine's attention.
  void avoidFlow() { avoidsFlow = true; }

  [[nodiscard]] int64_t deviceBytes() const { return kernels->allocatedBytes(); }

private:
  /// By function, then variant.
  using PreparedFunctions = std::vector<std::vector<PreparedVariant>>;

  /// The plan's regions or its flow, made ready.
  struct Program {
    const plan::Plan &plan;
    std::optional<plan::Head> head;
    /// By function, then variant.
    std::vector<std::vector<PreparedLaunches>> launches;
    PreparedFunctions prepared;
    /// Empty until the first capture.
    PreparedFunctions capturable;
  };

  [[nodiscard]] PreparedFunctions prepare(const plan::Plan &source, Ordering ordering) const;
  [[nodiscard]] bool isFlowing() const { return program->plan.isFlowing; }
  /// Of a tensor of the program in use.
  [[nodiscard]] std::byte *addressOf(int tensor) const {
    return isFlowing() ? flowTensors->address(tensor) : table.address(tensor);
  }
  /// Equal on ranks that run the same steps.
  [[nodiscard]] uint64_t programDigest() const { return planDigest + (isFlowing() ? 1 : 0); }
  // These refuse a bad argument before anything is enqueued.
  void accept(const tpo_batch_t &request);
  void accept(const Pass &pass);

  void capturePass(const Pass &pass);
  void enqueuePass(const Pass &pass, const PreparedFunctions &functions);
  /// Tells the kernels what they need to know of the batch.
  void describeBatch();
  /// Leaves only the chosen rows in the head's input.
  void keepChosenRows(const plan::Head &head);
  void enqueueCall(const plan::Call &call, std::span<const int64_t> shardRows, const Pass &pass,
                   const PreparedFunctions &functions);
  /// If `enqueue` stops half way, this breaks the group and leaves nothing that could pass for
  /// `results`.
  void orBreakGroup(std::span<const std::span<std::byte>> results, const auto &enqueue);

  std::shared_ptr<const plan::Plan> plan;
  std::shared_ptr<Group> group;
  std::unique_ptr<Kernels> kernels;
  CustomCalls customCalls;
  std::vector<Program> programs;
  StepRunner runner;
  GradientSum gradientSum;
  std::optional<EngineAttention> engineAttention;
  bool avoidsFlow = false;
  uint64_t planDigest;
  Buckets buckets;

  Batch batch;
  /// The one that runs `batch`.
  Program *program = nullptr;
  TensorTable table;
  std::optional<FlowTensors> flowTensors;
  Frame frame;
};

} // namespace tpo::runtime
