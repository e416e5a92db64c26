#include "ScheduleSearch.h"

#include "llvm/ADT/STLExtras.h"

#include <limits>
#include <numeric>

namespace tpo {
namespace {

/// Overlap must take at most this share of the serial time. Closer than that, the cost model cannot
/// tell them apart, and serial is the safer one.
constexpr double worthOverlapping = 0.97;
/// A range keeps the schedule of the range above unless that is this much slower than its own best.
constexpr double worthSwitching = 1.005;
/// Hosts differ by this much, also the same one from hour to hour. Of two schedules that tie, the
/// one with less to enqueue is the safer.
constexpr double slowHostFactor = 2;
/// Each step is a chance to run late, and takes time from the engine's own thread. So this share of
/// the host's time counts against a schedule even while the host keeps ahead.
constexpr double hostShare = 0.1;
/// How many of the fastest at the end of a range are timed across it.
constexpr size_t finalists = 5;
constexpr size_t fusedFinalists = 3;
/// A smaller block leaves most of every GEMM tile empty.
constexpr int64_t leastBlockRows = 64;

/// The end of the range below the one that ends at `tokens`: 32, 48, 64, 96, 128, ... or else 0.
/// From 768 to 6,144, where the best cut turns on the number of tiles, ranges are half as wide.
/// Even the first range reaches a row for every rank.
int64_t boundaryBelow(int64_t tokens, int64_t tp) {
  int64_t below = 0;
  for (int64_t power = 32; power < tokens; power *= 2)
    for (int64_t end = power; end < std::min(tokens, 2 * power);
         end += end >= 768 && end < 6144 ? power / 4 : power / 2)
      below = end;
  return below < tp ? 0 : below;
}

int64_t smallestBlockRows(const std::vector<int64_t> &blocks, int64_t tokens) {
  return tokens * *llvm::min_element(blocks) /
         std::accumulate(blocks.begin(), blocks.end(), int64_t{0});
}

bool hasRoomForBlocks(const Candidate &candidate, int64_t tokens) {
  return candidate.cut.blocks.size() == 1 ||
         smallestBlockRows(candidate.cut.blocks, tokens) >= leastBlockRows;
}

/// Row alignments that make every block but the last a whole number of GEMM tiles, and still leave
/// the proportions roughly as they are.
llvm::SmallVector<int64_t, 2> alignmentsFor(const Candidate &candidate, int64_t tokens,
                                            int64_t tp) {
  const std::vector<int64_t> &blocks = candidate.cut.blocks;
  llvm::SmallVector<int64_t, 2> alignments;
  if (blocks.size() > 1)
    for (const int64_t tileRows : {256, 128})
      if (const int64_t rows = tileRows / std::gcd(tileRows, tp);
          rows * tp <= smallestBlockRows(blocks, tokens))
        alignments.push_back(rows);
  if (alignments.empty())
    alignments.push_back(1);
  // The fused kernel's tiles all have the larger height.
  if (candidate.strategy == plan::strategies::fused)
    alignments.truncate(1);
  return alignments;
}

double handicapOf(const RegionGroup &group, Pick pick) {
  const Candidate &candidate = group.candidates[pick.candidate];
  return findStrategy(candidate.strategy)->getHandicap(candidate.cut, pick.maxTokens);
}

double microsOnSlowHost(const Timing &timing) {
  return std::max(timing.micros, slowHostFactor * timing.hostMicros);
}

double cautiousMicros(const Timing &timing) {
  return std::midpoint(timing.micros, microsOnSlowHost(timing)) + (hostShare * timing.hostMicros);
}

double rankedMicros(const RegionGroup &group, Pick pick, const Timing &timing) {
  return cautiousMicros(timing) * handicapOf(group, pick);
}

double rankedMicros(const RegionGroup &group, const ScheduledCandidate &scheduled) {
  return rankedMicros(group, scheduled.pick, scheduled.timing);
}

/// Compares schedules with the serial one at the ends of a range, and at an odd count between.
class RangeJudge {
public:
  struct Score {
    /// Time as a share of the serial time. The mean and the top include a margin for risk.
    double mean = 0;
    double worst = 0;
    double worstOnSlowHost = 0;
    double atTop = 0;
  };

  RangeJudge(const RegionGroup &group, const ScheduledCandidate &serial, int64_t from, int64_t upTo)
      : group(group), counts{from, std::min(std::midpoint(from, upTo) | 1, upTo), upTo} {
    for (auto [tokens, timing] : llvm::zip_equal(counts, serialTimings))
      timing = group.time(serial, tokens);
  }

  [[nodiscard]] Score score(const ScheduledCandidate &scheduled) const {
    Score score;
    for (auto [tokens, serial, weight] : llvm::zip_equal(counts, serialTimings, weights)) {
      const Timing timing = group.time(scheduled, tokens);
      score.atTop = rankedMicros(group, scheduled.pick, timing) / serial.micros;
      score.mean += weight * score.atTop;
      score.worst = std::max(score.worst, timing.micros / serial.micros);
      score.worstOnSlowHost =
          std::max(score.worstOnSlowHost, microsOnSlowHost(timing) / microsOnSlowHost(serial));
    }
    return score;
  }

private:
  /// The first count is one row past a whole tile, which few batches are. Many fill a round size.
  static constexpr std::array weights{0.1, 0.4, 0.5};

  const RegionGroup &group;
  std::array<int64_t, 3> counts;
  std::array<Timing, 3> serialTimings{};
};

class Search {
public:
  Search(const RegionGroup &group, std::optional<std::string> asked)
      : group(group), asked(std::move(asked)) {}

  /// Decides the range just below those decided so far.
  void decide(int64_t from, int64_t upTo) {
    std::string fallbackReason = asked == plan::strategies::fused ? whyNotFusableAt(upTo) : "";
    forced = fallbackReason.empty() ? asked : std::nullopt;

    ScheduledCandidate serial = group.schedule({.maxTokens = upTo});
    // Fewer rows than ranks take no less time than a row each, and far longer to simulate.
    const RangeJudge judge(group, serial, std::clamp<int64_t>(group.plan.tp, from, upTo), upTo);
    ScheduledCandidate best = serial;
    alternatives.clear();
    serialMicros = serial.timing.micros;
    std::optional<double> bestMean;
    for (ScheduledCandidate &finalist : fastestAt(upTo))
      if (const auto score = judge.score(finalist);
          isAllowed(score) && (!bestMean || score.mean < *bestMean)) {
        bestMean = score.mean;
        best = std::move(finalist);
      }

    if (!decisions.empty() && decisions.back().fallbackReason == fallbackReason) {
      const ScheduledCandidate &above = decisions.back().chosen;
      const bool isSerial = above.pick.candidate == serial.pick.candidate;
      const auto keepsUp = [&](RangeJudge::Score score) {
        return isAllowed(score) &&
               score.mean <= bestMean.value_or(judge.score(serial).mean) * worthSwitching &&
               score.atTop <= rankedMicros(group, best) / serialMicros * worthSwitching;
      };
      if (isSerial ? !bestMean : keepsUp(judge.score(above))) {
        decisions.back().fromTokens = from;
        return;
      }
    }
    std::ranges::sort(alternatives, {}, &Alternative::shareOfSerial);
    decisions.push_back(
        {from, std::move(best), std::move(serial), std::move(fallbackReason), alternatives});
  }

  /// By falling token count.
  std::vector<RangeDecision> decisions;

private:
  /// Empty if some fused candidate suits this many tokens.
  [[nodiscard]] std::string whyNotFusableAt(int64_t tokens) const {
    std::string found;
    for (auto [index, candidate] : llvm::enumerate(group.candidates)) {
      if (candidate.strategy != plan::strategies::fused || !hasRoomForBlocks(candidate, tokens))
        continue;
      std::optional<std::string> reason = group.whyNotFusable(index);
      if (!reason)
        return "";
      found = std::move(*reason);
    }
    return found;
  }

  /// Whether it may take the place of the plain serial schedule.
  [[nodiscard]] bool isAllowed(RangeJudge::Score score) const {
    return (forced && forced != plan::strategies::serial) ||
           (score.worst <= worthOverlapping && score.worstOnSlowHost <= 1);
  }

  [[nodiscard]] bool isWorthTrying(size_t index, int64_t tokens) const {
    const Candidate &candidate = group.candidates[index];
    // Whoever asks for pipelining wants overlap, which takes two blocks.
    if (forced == plan::strategies::pipelined && candidate.cut.blocks.size() == 1 &&
        tokens >= 2 * leastBlockRows)
      return false;
    if (forced.value_or(candidate.strategy) != candidate.strategy ||
        !hasRoomForBlocks(candidate, tokens))
      return false;
    return candidate.strategy != plan::strategies::fused ||
           ((forced || (group.cluster.fused.isInAuto && group.isWorthFusing(index))) &&
            !group.whyNotFusable(index));
  }

  void keepFastest(std::vector<ScheduledCandidate> &tried, size_t count) const {
    std::ranges::sort(tried, {}, [&](const ScheduledCandidate &scheduled) {
      return std::tuple(rankedMicros(group, scheduled), scheduled.pick.candidate,
                        scheduled.pick.rowAlignment);
    });
    tried.resize(std::min(tried.size(), count));
  }

  /// Keeps each strategy's best, where any time that was simulated beats a bound.
  void noteAlternative(Pick pick, double micros, bool isBound) {
    const Candidate &candidate = group.candidates[pick.candidate];
    Alternative alternative{candidate.strategy, candidate.cut.blocks, micros / serialMicros,
                            isBound};
    const auto known =
        std::ranges::find(alternatives, alternative.strategy, &Alternative::strategy);
    if (known == alternatives.end())
      alternatives.push_back(std::move(alternative));
    else if (std::pair(isBound, alternative.shareOfSerial) <
             std::pair(known->isBound, known->shareOfSerial))
      *known = std::move(alternative);
  }

  ScheduledCandidate tryOut(Pick pick, Effort effort) {
    ScheduledCandidate scheduled = group.schedule(pick, effort);
    noteAlternative(pick, cautiousMicros(scheduled.timing), /*isBound=*/false);
    return scheduled;
  }

  [[nodiscard]] std::vector<ScheduledCandidate> fastestAt(int64_t tokens) {
    double fastestMicros = std::numeric_limits<double>::infinity();
    std::vector<ScheduledCandidate> fastest = tryAll(tokens, /*areFused=*/false, fastestMicros);
    // A fused candidate has many groupings, so only the most promising get a full search.
    std::vector<ScheduledCandidate> fused = tryAll(tokens, /*areFused=*/true, fastestMicros);
    keepFastest(fused, fusedFinalists);
    for (const ScheduledCandidate &scheduled : fused)
      fastest.push_back(tryOut(scheduled.pick, Effort::Full));
    keepFastest(fastest, finalists);
    return fastest;
  }

  /// Skips those that cannot beat `fastestMicros`, and keeps that up to date.
  [[nodiscard]] std::vector<ScheduledCandidate> tryAll(int64_t tokens, bool areFused,
                                                       double &fastestMicros) {
    std::vector<ScheduledCandidate> tried;
    for (size_t index = 1; index < group.candidates.size(); ++index) {
      const Candidate &candidate = group.candidates[index];
      if ((candidate.strategy == plan::strategies::fused) != areFused ||
          !isWorthTrying(index, tokens))
        continue;
      for (const int64_t alignment : alignmentsFor(candidate, tokens, group.plan.tp)) {
        const Pick pick{index, tokens, alignment};
        if (const double least = group.leastMicros(pick);
            least * handicapOf(group, pick) > fastestMicros) {
          noteAlternative(pick, least, /*isBound=*/true);
          continue;
        }
        tried.push_back(tryOut(pick, areFused ? Effort::Quick : Effort::Full));
        fastestMicros = std::min(fastestMicros, rankedMicros(group, tried.back()));
      }
    }
    return tried;
  }

  const RegionGroup &group;
  std::optional<std::string> asked;
  /// In the range being decided.
  std::optional<std::string> forced;
  std::vector<Alternative> alternatives;
  double serialMicros = 0;
};

} // namespace

std::vector<RangeDecision> searchSchedules(const RegionGroup &group, int64_t fromTokens,
                                           const std::optional<std::string> &forced) {
  // A variant's steps are ordered for the end of its range. Going downwards, a range that joins the
  // one above is therefore judged on the very steps that it will run.
  Search search(group, forced);
  for (int64_t upTo = group.plan.maxTokens; upTo >= fromTokens;) {
    const int64_t below = boundaryBelow(upTo, group.plan.tp);
    search.decide(std::max(fromTokens, below + 1), upTo);
    upTo = below;
  }
  std::ranges::reverse(search.decisions);
  return std::move(search.decisions);
}

} // namespace tpo
