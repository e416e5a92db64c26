#pragma once

#include "executor/trial/TrialRuns.h"

namespace tpo::runtime {

/// A plan on one rank, which runs its serial schedule wherever a trial has found that better. A
/// batch takes one or the other for a whole pass and its backward, by its token count alone, so the
/// two need not order rows alike. Its functions throw `Error`.
class TriedExecutable {
public:
  /// Unless `options` compare nothing, all ranks make it together.
  TriedExecutable(const std::shared_ptr<const plan::Plan> &plan,
                  const std::shared_ptr<Group> &group, const TrialOptions &options = {});
  /// See tpo_executable_copy.
  TriedExecutable(const TriedExecutable &source, const std::shared_ptr<Group> &group);

  /// The one that runs a batch. For a malformed batch it is one that will refuse it.
  [[nodiscard]] Executable &forBatch(const tpo_batch_t &batch);
  [[nodiscard]] Executable &forTokens(int64_t tokens);

  // As in `Executable`.
  void setAttention(tpo_attention_fn callback, void *context, uint32_t features);
  void setTarget(std::string_view name, const tpo_target_t &target);
  [[nodiscard]] int64_t deviceBytes() const;

  [[nodiscard]] const TrialVerdict &verdict() const {
    return decided.verdictFor(hasEngineAttention);
  }
  /// See tpo_executable_info_t.
  [[nodiscard]] const std::string &report() const { return reports[hasEngineAttention ? 1 : 0]; }
  std::string warning;

private:
  void decide(const std::shared_ptr<Group> &group, const TrialOptions &options, uint64_t subject);

  std::shared_ptr<const plan::Plan> plan;
  std::shared_ptr<const plan::Plan> serialPlan;
  Executable planned;
  /// Only if some range falls back.
  std::optional<Executable> serial;
  TrialResult decided;
  /// With the built-in attention, and with the engine's.
  std::array<std::string, 2> reports;
  bool hasEngineAttention = false;
};

} // namespace tpo::runtime
