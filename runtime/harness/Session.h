#pragma once

#include "harness/Compare.h"
#include "harness/RankTensors.h"
#include "plan/Error.h"

namespace tpo::harness {

struct SessionOptions {
  tpo_device_t device = TPO_DEVICE_CPU;
  uint64_t seed = 0;
  /// How long a rank waits for a peer. 0 is the runtime's default.
  int64_t deadlineMillis = 0;
  /// Each rank calls this from its own thread. Replace it to give ranks another transport.
  std::function<tpo_status_t(const tpo_group_options_t *, tpo_group_t **)> createGroup =
      tpo_group_create;
};

struct Verdict {
  /// The worst over the plan's outputs.
  Comparison comparison;
  bool isRerunIdentical = true;

  [[nodiscard]] bool passes(plan::DType dtype) const {
    return comparison.passes(dtype) && isRerunIdentical;
  }
};

/// What one rank made of one call.
struct Outcome {
  std::optional<Error> failure;
  /// One for each of the plan's outputs, as the call left it even if it failed.
  std::vector<Slice> outputs;
};

/// Runs every rank of a plan through the C API, as threads of this process, on seeded values. On
/// CUDA they all share GPU 0, each with its own stream.
class Session {
public:
  /// `plan` must be valid; see plan/Validate.h.
  explicit Session(std::shared_ptr<const plan::Plan> plan, const SessionOptions &options = {});
  ~Session();

  /// One entry for each of the plan's outputs.
  std::vector<Output> run(const Batch &batch);
  /// Each rank launches all the batches before it waits for any, and goes on after a failure.
  /// Returns outcomes by batch, then by rank.
  std::vector<std::vector<Outcome>> runBackToBack(std::span<const Batch> batches);
  /// Judges what `run(batch)` gave against the reference, and against a second run.
  Verdict check(const Batch &batch, const std::vector<Output> &outputs);

private:
  struct Rank;

  void createGroups(const SessionOptions &options);
  void prepare(std::span<const Batch> batches);

  std::shared_ptr<const plan::Plan> plan;
  Seeds seeds;
  std::vector<std::unique_ptr<Rank>> ranks;
};

} // namespace tpo::harness
