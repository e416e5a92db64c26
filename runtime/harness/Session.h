#pragma once

#include "harness/RankTensors.h"
#include "harness/Targets.h"
#include "harness/check/Verdict.h"
#include "support/Error.h"

namespace tpo::harness {

struct SessionOptions {
  tpo_device_t device = TPO_DEVICE_CPU;
  uint64_t seed = 0;
  /// How long a rank waits for a peer. 0 is the runtime's default.
  int64_t deadlineMillis = 0;
  /// Each rank calls this from its own thread. Replace it to give ranks another transport.
  std::function<tpo_status_t(const tpo_group_options_t *, tpo_group_t **)> createGroup =
      tpo_group_create;
  /// Null for seeded weights. It must outlive the session.
  const Checkpoint *checkpoint = nullptr;
  /// For the plan's custom calls: the functions for `device`, and for a check those for the CPU.
  Targets targets;
  Targets referenceTargets;
};

/// What one rank made of one call.
struct Outcome {
  std::optional<Error> failure;
  /// One for each of `resultTensorsOf(plan)`, as the call left it even if it failed.
  std::vector<Slice> outputs;
};

/// Runs every rank of a plan through the C API, as threads of this process. On CUDA they all share
/// GPU 0, each with its own stream. A training plan runs its forward, then its backward.
class Session {
public:
  /// `plan` must be valid; see plan/validate/Validate.h.
  explicit Session(std::shared_ptr<const plan::Plan> plan, const SessionOptions &options = {});
  ~Session();

  /// Starts from zero gradients. Returns what `accumulate` and then `gradients` would.
  std::vector<Output> run(const Batch &batch);
  /// Judges what `run(batch)` gave against the reference, and against a second run. Adds the
  /// reference's gradients to `gradientSums`, if there are any; they may start out empty.
  Verdict check(const Batch &batch, const std::vector<Output> &results,
                std::vector<HostMatrix> *gradientSums = nullptr);
  /// Accumulates the gradients of `batches` from zero, and judges them against the `gradientSums`
  /// that their checks left.
  Verdict checkAccumulation(std::span<const Batch> batches,
                            std::span<const HostMatrix> gradientSums);

  void zeroGradients();
  /// Adds to the gradients. Returns one entry for each of `resultTensorsOf(plan)`.
  std::vector<Output> accumulate(const Batch &batch);
  /// One entry for each of `trainedParametersOf(plan)`.
  [[nodiscard]] std::vector<Output> gradients() const;
  [[nodiscard]] Output gradientOf(const Parameter &parameter) const;
  [[nodiscard]] Slice gradientOn(int rank, const Parameter &parameter) const;

  /// Each rank launches all the forwards, then all the backwards, before it waits for any, and goes
  /// on after a failure. Adds to the gradients. Returns outcomes by batch, then by rank.
  std::vector<std::vector<Outcome>> runBackToBack(std::span<const Batch> batches);

  /// Whether a rerun must give the same gradients, bit for bit, as it must the same outputs.
  [[nodiscard]] bool hasRepeatableGradients() const;
  /// What the fullest rank has allocated: its tensors, its shared arena and its kernels' memory.
  [[nodiscard]] int64_t allocatedBytes() const;
  [[nodiscard]] Values values() const { return {seeds, options.checkpoint}; }

private:
  struct Rank;
  enum class Pass { Forward, Backward };

  void createGroups();
  void prepare(std::span<const Batch> batches);
  void runPass(Pass pass, const Batch &batch);
  [[nodiscard]] std::vector<Pass> passes() const;

  std::shared_ptr<const plan::Plan> plan;
  SessionOptions options;
  Seeds seeds;
  std::vector<std::unique_ptr<Rank>> ranks;
};

} // namespace tpo::harness
