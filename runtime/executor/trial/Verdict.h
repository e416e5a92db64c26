// What a trial has decided for each range of token counts, and how it decides.
#pragma once

#include "plan/Plan.h"

#include <functional>

namespace tpo::runtime {

/// Both schedules on one batch. It is the same on all ranks.
struct TrialPoint {
  int64_t tokens = 0;
  bool doResultsAgree = true;
  /// 0 if they were not timed.
  double plannedMicros = 0;
  double serialMicros = 0;

  [[nodiscard]] double timeRatio() const {
    return serialMicros > 0 ? plannedMicros / serialMicros : 0;
  }
};

struct TrialRange {
  enum class Outcome { AlreadySerial, Kept, Slower, Wrong, Untried };

  /// It starts after the previous range.
  int64_t upToTokens = 0;
  Outcome outcome = Outcome::Kept;
  /// What decided it. It has no tokens if the range was not tried.
  TrialPoint point;
};

/// Whether only wrong results may replace its schedule. Another schedule rounds gradients
/// otherwise, and times differ between machines, so that holds for a deterministic plan too.
inline bool isScheduleFixed(const plan::Plan &plan) {
  return plan.isStrategyForced || plan.isDeterministic;
}

struct TrialVerdict {
  /// Tries `plan` at token counts up to `mostTokens`. One wrong result puts every range in doubt.
  static TrialVerdict reach(const plan::Plan &plan, int64_t mostTokens,
                            const std::function<TrialPoint(int64_t tokens)> &measure);
  /// Reads what `toText` has written.
  static TrialVerdict fromText(const std::string &text);
  [[nodiscard]] std::string toText() const;

  [[nodiscard]] bool fallsBackAt(int64_t tokens) const;
  [[nodiscard]] bool everFallsBack() const;
  [[nodiscard]] bool isWrong() const;
  /// See tpo_executable_info_t.
  [[nodiscard]] std::string report() const;
  [[nodiscard]] std::string warning() const;

  /// Empty if there was no trial.
  std::vector<TrialRange> ranges;
};

struct TrialResult {
  /// Reads what `toText` has written.
  static TrialResult fromText(const std::string &text);
  [[nodiscard]] std::string toText() const;

  [[nodiscard]] const TrialVerdict &verdictFor(bool hasEngineAttention) const {
    return hasEngineAttention && !withoutFlow.ranges.empty() ? withoutFlow : verdict;
  }
  [[nodiscard]] bool everFallsBack() const {
    return verdict.everFallsBack() || withoutFlow.everFallsBack();
  }

  TrialVerdict verdict;
  /// Of the regions alone. Empty if `verdict` covers them.
  TrialVerdict withoutFlow;
};

} // namespace tpo::runtime
