#include "ScheduleSearch.h"

#include "llvm/ADT/STLExtras.h"

#include <limits>
#include <numeric>

namespace tpo {
namespace {

using plan::Strategy;

/// Overlap must take at most this share of the serial time. Closer than that, the cost model cannot
/// tell them apart, and serial is the safer one.
constexpr double worthOverlapping = 0.97;
/// A range keeps the schedule of the range above unless that is this much slower than its own best.
constexpr double worthSwitching = 1.005;
/// Hosts differ by this much, also the same one from hour to hour. Of two schedules that tie, the
/// one with less to enqueue is the safer.
constexpr double slowHostFactor = 1.7;
/// How many of the fastest at the end of a range are timed across it.
constexpr size_t finalists = 5;
constexpr size_t fusedFinalists = 3;
/// A smaller block leaves most of every GEMM tile empty.
constexpr int64_t leastBlockRows = 64;

/// The end of the range below the one that ends at `tokens`: 32, 48, 64, 96, 128, ... or else 0.
/// Even the first range reaches a row for every rank.
int64_t boundaryBelow(int64_t tokens, int64_t tp) {
  int64_t below = 0;
  for (int64_t power = 32; power < tokens; power *= 2)
    below = power + (power / 2) < tokens ? power + (power / 2) : power;
  return below < tp ? 0 : below;
}

int64_t smallestBlockRows(const std::vector<int64_t> &blocks, int64_t tokens) {
  return tokens * *llvm::min_element(blocks) /
         std::accumulate(blocks.begin(), blocks.end(), int64_t{0});
}

bool hasRoomForBlocks(const plan::Variant &variant, int64_t tokens) {
  return variant.blocks.size() == 1 || smallestBlockRows(variant.blocks, tokens) >= leastBlockRows;
}

/// Row alignments that make every block but the last a whole number of GEMM tiles, and still leave
/// the proportions roughly as they are.
llvm::SmallVector<int64_t, 2> alignmentsFor(const plan::Variant &variant, int64_t tokens,
                                            int64_t tp) {
  const std::vector<int64_t> &blocks = variant.blocks;
  llvm::SmallVector<int64_t, 2> alignments;
  if (blocks.size() > 1)
    for (const int64_t tileRows : {256, 128})
      if (const int64_t rows = tileRows / std::gcd(tileRows, tp);
          rows * tp <= smallestBlockRows(blocks, tokens))
        alignments.push_back(rows);
  if (alignments.empty())
    alignments.push_back(1);
  // The fused kernel's tiles all have the larger height.
  if (variant.strategy == Strategy::Fused)
    alignments.truncate(1);
  return alignments;
}

double cautiousMicros(const Timing &timing) {
  return std::midpoint(timing.micros, std::max(timing.micros, slowHostFactor * timing.hostMicros));
}

/// How much slower than its rivals a strategy measures where the model has them tie.
double handicapOf(Strategy strategy, int64_t tokens) {
  // Each of its many small sends starts late, and the GEMMs wait for them one by one.
  if (strategy == Strategy::Chunked)
    return 1.05;
  // cuBLASLt fits its tiles to odd row counts. The fused kernel wastes up to a row of tiles, which
  // shows until there are about 32 of them.
  return strategy == Strategy::Fused && tokens < 32 * FusedCosts::tileRows ? 1.02 : 1;
}

/// Compares schedules with the serial one at the ends of a range, and at an odd count between.
class RangeJudge {
public:
  struct Score {
    /// Time as a share of the serial time. The mean, which ranks, includes a margin for risk.
    double mean = 0;
    double worst = 0;
  };

  RangeJudge(const CostModel &model, const plan::Variant &serial, int64_t from, int64_t upTo)
      : model(model), counts{from, std::min(std::midpoint(from, upTo) | 1, upTo), upTo} {
    for (auto [tokens, micros] : llvm::zip_equal(counts, serialMicros))
      micros = model.time(serial, tokens).micros;
  }

  [[nodiscard]] Score score(const plan::Variant &variant) const {
    Score score;
    for (auto [tokens, micros] : llvm::zip_equal(counts, serialMicros)) {
      const Timing timing = model.time(variant, tokens);
      score.mean += cautiousMicros(timing) / micros / counts.size();
      score.worst = std::max(score.worst, timing.micros / micros);
    }
    score.mean *= handicapOf(variant.strategy, counts.back());
    return score;
  }

private:
  const CostModel &model;
  std::array<int64_t, 3> counts;
  std::array<double, 3> serialMicros{};
};

struct Trial {
  plan::Variant unordered;
  LaneAssignment assignment;
};

void keepFastest(std::vector<Trial> &trials, size_t count) {
  std::ranges::sort(trials, {}, [](const Trial &trial) {
    return std::tuple(cautiousMicros(trial.assignment.timing), trial.unordered.strategy,
                      trial.unordered.blocks, trial.unordered.rowAlignment);
  });
  trials.resize(std::min(trials.size(), count));
}

class Search {
public:
  Search(const CostModel &model, std::optional<Strategy> asked) : model(model), asked(asked) {}

  /// Decides the range just below those decided so far.
  void decide(int64_t from, int64_t upTo) {
    std::string obstacle = asked == Strategy::Fused ? findObstacleAt(upTo) : "";
    forced = obstacle.empty() ? asked : std::nullopt;

    plan::Variant whole = model.function.variants.front();
    whole.maxTokens = upTo;
    LaneAssignment best = assignLanes(model, whole);
    const Timing serial = best.timing;
    // Fewer rows than ranks take no less time than a row each, and far longer to simulate.
    const RangeJudge judge(model, best.variant, std::clamp<int64_t>(model.plan.tp, from, upTo),
                           upTo);
    std::optional<double> bestMean;
    for (LaneAssignment &finalist : fastestAt(upTo))
      if (const auto score = judge.score(finalist.variant);
          isAllowed(score) && (!bestMean || score.mean < *bestMean)) {
        bestMean = score.mean;
        best = std::move(finalist);
      }

    if (!decisions.empty() && decisions.back().obstacle == obstacle) {
      const plan::Variant &above = decisions.back().chosen.variant;
      const bool isSerial = above.strategy == Strategy::Serial;
      const auto keepsUp = [&](RangeJudge::Score score) {
        return isAllowed(score) && score.mean <= bestMean.value_or(1) * worthSwitching;
      };
      if (isSerial ? !bestMean : keepsUp(judge.score(above))) {
        decisions.back().fromTokens = from;
        return;
      }
    }
    decisions.push_back({from, std::move(best), serial, std::move(obstacle)});
  }

  /// By falling token count.
  std::vector<RangeDecision> decisions;

private:
  /// Empty if some fused candidate suits this many tokens.
  [[nodiscard]] std::string findObstacleAt(int64_t tokens) const {
    std::string found;
    for (const plan::Variant &variant : model.function.variants) {
      if (variant.strategy != Strategy::Fused || !hasRoomForBlocks(variant, tokens))
        continue;
      std::optional<std::string> obstacle = findFusionObstacle(model, variant);
      if (!obstacle)
        return "";
      found = std::move(*obstacle);
    }
    return found;
  }

  [[nodiscard]] bool isAllowed(RangeJudge::Score score) const {
    return forced || score.worst <= worthOverlapping;
  }

  [[nodiscard]] bool isWorthTrying(const plan::Variant &variant, int64_t tokens) const {
    // Whoever asks for pipelining wants overlap, which takes two blocks.
    if (forced == Strategy::Pipelined && variant.blocks.size() == 1 && tokens >= 2 * leastBlockRows)
      return false;
    if (forced.value_or(variant.strategy) != variant.strategy || !hasRoomForBlocks(variant, tokens))
      return false;
    return variant.strategy != Strategy::Fused ||
           ((forced || model.cluster.fused.isInAuto) && !findFusionObstacle(model, variant));
  }

  [[nodiscard]] std::vector<LaneAssignment> fastestAt(int64_t tokens) const {
    double fastestMicros = std::numeric_limits<double>::infinity();
    std::vector<Trial> trials = tryAll(tokens, /*areFused=*/false, fastestMicros);
    // A fused candidate has many groupings, so only the most promising get a full search.
    std::vector<Trial> fused = tryAll(tokens, /*areFused=*/true, fastestMicros);
    keepFastest(fused, fusedFinalists);
    for (const Trial &trial : fused)
      trials.push_back({trial.unordered, assignLanes(model, trial.unordered)});
    keepFastest(trials, finalists);

    std::vector<LaneAssignment> fastest;
    fastest.reserve(trials.size());
    for (Trial &trial : trials)
      fastest.push_back(std::move(trial.assignment));
    return fastest;
  }

  /// Skips those that cannot beat `fastestMicros`, and keeps that up to date.
  [[nodiscard]] std::vector<Trial> tryAll(int64_t tokens, bool areFused,
                                          double &fastestMicros) const {
    std::vector<Trial> trials;
    for (const plan::Variant &candidate : llvm::drop_begin(model.function.variants)) {
      if ((candidate.strategy == Strategy::Fused) != areFused || !isWorthTrying(candidate, tokens))
        continue;
      plan::Variant variant = candidate;
      variant.maxTokens = tokens;
      for (const int64_t alignment : alignmentsFor(variant, tokens, model.plan.tp)) {
        variant.rowAlignment = alignment;
        if (leastMicros(model, variant) > fastestMicros)
          continue;
        trials.push_back(
            {variant, assignLanes(model, variant, areFused ? Effort::Quick : Effort::Full)});
        fastestMicros = std::min(fastestMicros, cautiousMicros(trials.back().assignment.timing));
      }
    }
    return trials;
  }

  const CostModel &model;
  std::optional<Strategy> asked;
  /// In the range being decided.
  std::optional<Strategy> forced;
};

} // namespace

llvm::ArrayRef<Candidate> getCandidates() {
  // Nothing hides the first block's first transfer or the last block's last, so small blocks at the
  // ends often pay. A single block overlaps nothing, but swaps whole collectives for peer copies.
  static const std::vector<Candidate> candidates{
      {Strategy::Serial},
      {Strategy::Chunked},
      {Strategy::Pipelined},
      {Strategy::Pipelined, {1, 1}},
      {Strategy::Pipelined, {1, 1, 1}},
      {Strategy::Pipelined, {1, 2, 1}},
      {Strategy::Pipelined, {3, 3, 2}},
      {Strategy::Pipelined, {1, 3, 4}},
      {Strategy::Pipelined, {1, 1, 1, 1}},
      {Strategy::Pipelined, {1, 2, 2, 1}},
      {Strategy::Pipelined, {1, 2, 3, 2}},
      {Strategy::Pipelined, {1, 3, 3, 1}},
      {Strategy::Pipelined, {1, 3, 4, 3, 1}},
      {Strategy::Pipelined, {1, 2, 2, 2, 1}},
      {Strategy::Pipelined, {1, 1, 1, 1, 1, 1}},
      {Strategy::Pipelined, {1, 1, 1, 1, 1, 1, 1, 1}},
      {Strategy::Fused},
      {Strategy::Fused, {1, 1}},
      {Strategy::Fused, {1, 1, 1}},
      {Strategy::Fused, {1, 2, 1}},
      {Strategy::Fused, {1, 1, 1, 1}},
      {Strategy::Fused, {1, 3, 3, 1}},
      {Strategy::Fused, {1, 2, 2, 2, 1}},
      {Strategy::Fused, {1, 3, 4, 3, 1}},
      {Strategy::Fused, {1, 1, 1, 1, 1, 1}},
      {Strategy::Fused, {1, 2, 3, 4, 4, 2}},
      {Strategy::Fused, {1, 1, 1, 1, 1, 1, 1, 1}},
      {Strategy::Fused, {1, 1, 2, 2, 3, 3, 2, 1, 1}},
  };
  return candidates;
}

std::vector<RangeDecision> searchSchedules(const CostModel &model, int64_t fromTokens,
                                           std::optional<Strategy> forced) {
  // A variant's steps are ordered for the end of its range. Going downwards, a range that joins the
  // one above is therefore judged on the very steps that it will run.
  Search search(model, forced);
  for (int64_t upTo = model.plan.maxTokens; upTo >= fromTokens;) {
    const int64_t below = boundaryBelow(upTo, model.plan.tp);
    search.decide(std::max(fromTokens, below + 1), upTo);
    upTo = below;
  }
  std::ranges::reverse(search.decisions);
  return std::move(search.decisions);
}

} // namespace tpo
