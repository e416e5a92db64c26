#include "ScheduleSearch.h"

#include "RefineCut.h"
#include "plan/fusion/FusedTiles.h"
#include "tpo/Simulator/DirectCost.h"

#include "llvm/ADT/STLExtras.h"

#include <cmath>
#include <limits>
#include <numeric>

namespace tpo {
namespace {

/// Overlap must take at most this share of the serial time. Closer than that, the cost model cannot
/// tell them apart, and serial is the safer one.
constexpr double worthOverlapping = 0.97;
/// A range keeps the schedule of the range above unless that is this much slower than its own best.
constexpr double worthSwitching = 1.005;
/// How many of the fastest at the end of a range are timed across it.
constexpr size_t finalists = 5;
constexpr size_t persistentFinalists = 3;

/// The rows of the profile's GEMM tiles.
struct TileRows {
  explicit TileRows(const Cluster &cluster)
      : least(std::ranges::min(cluster.gemm.tiles, {}, &GemmTile::rows).rows),
        most(std::ranges::max(cluster.gemm.tiles, {}, &GemmTile::rows).rows) {}

  int64_t least;
  int64_t most;
};

/// The end of the range below the one that ends at `tokens`: 8, 16, 32, 48, 64, 96, 128, ... or
/// else 0. From 3 to 24 of the tallest tiles, where the best cut turns on their number, ranges are
/// half as wide. Even the first range reaches a row for every rank.
int64_t boundaryBelow(const RegionGroup &group, int64_t tokens) {
  const int64_t tile = TileRows(group.cluster).most;
  const auto rangesFrom = [&](int64_t end) {
    if (end < 32)
      return 1;
    return end >= 3 * tile && end < 24 * tile ? 4 : 2;
  };
  int64_t below = 0;
  for (int64_t power = 8; power < tokens; power *= 2)
    for (int64_t end = power; end < std::min(tokens, 2 * power); end += power / rangesFrom(end))
      below = end;
  return below < group.plan.tp ? 0 : below;
}

int64_t smallestBlockRows(const std::vector<int64_t> &blocks, int64_t tokens) {
  return tokens * *llvm::min_element(blocks) /
         std::accumulate(blocks.begin(), blocks.end(), int64_t{0});
}

bool isPersistent(const Candidate &candidate) {
  return candidate.strategy == plan::strategies::fused ||
         candidate.strategy == plan::strategies::direct;
}

/// A smaller block leaves most of every GEMM tile empty.
bool hasRoomForBlocks(const RegionGroup &group, const Candidate &candidate, int64_t tokens) {
  return candidate.cut.blocks.size() == 1 ||
         smallestBlockRows(candidate.cut.blocks, tokens) >= TileRows(group.cluster).least;
}

/// Row alignments that make every block but the last a whole number of GEMM tiles, and still leave
/// the proportions roughly as they are.
llvm::SmallVector<int64_t, 2> alignmentsFor(const RegionGroup &group, const Candidate &candidate,
                                            int64_t tokens) {
  const std::vector<int64_t> &blocks = candidate.cut.blocks;
  const int64_t tp = group.plan.tp;
  const int64_t tallest =
      isPersistent(candidate) ? plan::fusedTileRows : TileRows(group.cluster).most;
  llvm::SmallVector<int64_t, 2> alignments;
  if (blocks.size() > 1)
    for (const int64_t tileRows : {tallest, tallest / 2})
      if (const int64_t rows = tileRows / std::gcd(tileRows, tp);
          rows > 0 && rows * tp <= smallestBlockRows(blocks, tokens))
        alignments.push_back(rows);
  if (alignments.empty())
    alignments.push_back(1);
  // A persistent kernel's tiles all have one height.
  if (isPersistent(candidate))
    alignments.truncate(1);
  return alignments;
}

/// What a schedule may take, on a machine that nobody has measured.
struct Outlook {
  /// Engines launch some batches and replay others.
  [[nodiscard]] double expectedMicros() const {
    return std::lerp(std::midpoint(timing.micros, timing.deviceMicros), doubtedMicros, doubtWeight);
  }

  Timing timing;
  /// On the harsh link, and there with a slow host.
  double harshMicros = 0;
  double doubtedMicros = 0;
};

class Forecaster {
public:
  explicit Forecaster(const RegionGroup &group)
      : group(group), harsh(group.cluster.withHarshLink()) {}

  [[nodiscard]] Outlook at(const ScheduledCandidate &scheduled, int64_t tokens) const {
    const Timing doubted = group.time(scheduled, tokens, harsh);
    return {tokens == scheduled.pick.maxTokens ? scheduled.timing
                                               : group.time(scheduled, tokens, group.cluster),
            doubted.micros, std::max(doubted.micros, harsh.doubt.hostFactor * doubted.hostMicros)};
  }

private:
  const RegionGroup &group;
  Cluster harsh;
};

/// At the end of its range.
struct Finalist {
  ScheduledCandidate scheduled;
  double expectedMicros = 0;
};

/// Compares schedules with the serial one at the ends of a range, and at an odd count between.
class RangeJudge {
public:
  /// Times as shares of the serial one's.
  struct Score {
    double expectedMean = 0;
    double expectedAtTop = 0;
    double worst = 0;
    double worstDoubted = 0;
  };

  RangeJudge(const Forecaster &forecaster, const ScheduledCandidate &serial, int64_t from,
             int64_t upTo)
      : forecaster(forecaster), counts{from, std::min(std::midpoint(from, upTo) | 1, upTo), upTo} {
    for (auto [tokens, outlook] : llvm::zip_equal(counts, serials))
      outlook = forecaster.at(serial, tokens);
  }

  [[nodiscard]] Score score(const ScheduledCandidate &scheduled) const {
    Score score;
    for (auto [tokens, serial, weight] : llvm::zip_equal(counts, serials, weights)) {
      const Outlook outlook = forecaster.at(scheduled, tokens);
      score.expectedAtTop = outlook.expectedMicros() / serial.expectedMicros();
      score.expectedMean += weight * score.expectedAtTop;
      score.worst = std::max(score.worst, outlook.timing.micros / serial.timing.micros);
      score.worstDoubted = std::max({score.worstDoubted, outlook.harshMicros / serial.harshMicros,
                                     outlook.doubtedMicros / serial.doubtedMicros});
    }
    return score;
  }

private:
  /// The first count is one row past a whole tile, which few batches are. Many fill a round size.
  static constexpr std::array weights{0.1, 0.4, 0.5};

  const Forecaster &forecaster;
  std::array<int64_t, 3> counts;
  std::array<Outlook, 3> serials{};
};

class Search {
public:
  Search(const RegionGroup &group, std::optional<std::string> asked)
      : group(group), forecaster(group), asked(std::move(asked)) {}

  /// Decides the range just below those decided so far, or its upper part if only there something
  /// beats the serial schedule. Returns the first count that it has decided.
  int64_t decide(int64_t from, int64_t upTo) {
    std::string fallbackReason = asked == plan::strategies::fused ? whyNotFusableAt(upTo) : "";
    forced = fallbackReason.empty() ? asked : std::nullopt;

    ScheduledCandidate serial = group.schedule({.maxTokens = upTo});
    alternatives.clear();
    serialMicros = forecaster.at(serial, upTo).expectedMicros();
    std::vector<Finalist> fastest = fastestAt(upTo);
    from = firstWonCount(fastest, serial, from);
    const RangeJudge judge = judgeFrom(serial, from);
    ScheduledCandidate best = serial;
    std::optional<RangeJudge::Score> bestScore;
    for (Finalist &finalist : fastest)
      if (const auto score = judge.score(finalist.scheduled);
          isAllowed(score) && (!bestScore || score.expectedMean < bestScore->expectedMean)) {
        bestScore = score;
        best = std::move(finalist.scheduled);
      }

    if (!decisions.empty() && decisions.back().fallbackReason == fallbackReason) {
      const ScheduledCandidate &above = decisions.back().chosen;
      const bool isSerial = above.pick.candidate == serial.pick.candidate;
      const RangeJudge::Score rival = bestScore.value_or(RangeJudge::Score{1, 1});
      const auto keepsUp = [&](RangeJudge::Score score) {
        return isAllowed(score) && score.expectedMean <= rival.expectedMean * worthSwitching &&
               score.expectedAtTop <= rival.expectedAtTop * worthSwitching;
      };
      if (isSerial ? !bestScore : keepsUp(judge.score(above))) {
        decisions.back().fromTokens = from;
        return from;
      }
    }
    std::ranges::sort(alternatives, {}, &Alternative::shareOfSerial);
    decisions.push_back(
        {from, std::move(best), std::move(serial), std::move(fallbackReason), alternatives});
    return from;
  }

  /// By falling token count.
  std::vector<RangeDecision> decisions;

private:
  [[nodiscard]] RangeJudge judgeFrom(const ScheduledCandidate &serial, int64_t from) const {
    const int64_t upTo = serial.pick.maxTokens;
    // Fewer rows than ranks take no less time than a row each, and far longer to simulate.
    return {forecaster, serial, std::clamp<int64_t>(group.plan.tp, from, upTo), upTo};
  }

  /// The start of the range, or of its upper half or quarter: the first from which a finalist may
  /// run. With no such, `from`.
  [[nodiscard]] int64_t firstWonCount(const std::vector<Finalist> &fastest,
                                      const ScheduledCandidate &serial, int64_t from) const {
    constexpr int64_t leastWidth = 16;
    const int64_t end = serial.pick.maxTokens + 1;
    for (const int64_t parts : {1, 2, 4}) {
      const int64_t width = (end - from) / parts;
      if (width < leastWidth)
        break;
      const RangeJudge judge = judgeFrom(serial, end - width);
      if (llvm::any_of(fastest, [&](const Finalist &each) {
            return isAllowed(judge.score(each.scheduled));
          }))
        return end - width;
    }
    return from;
  }

  /// Empty if some fused candidate suits this many tokens.
  [[nodiscard]] std::string whyNotFusableAt(int64_t tokens) const {
    std::string found;
    for (auto [index, candidate] : llvm::enumerate(group.candidates)) {
      if (candidate.strategy != plan::strategies::fused ||
          !hasRoomForBlocks(group, candidate, tokens))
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
           (score.worst <= worthOverlapping && score.worstDoubted <= 1);
  }

  [[nodiscard]] bool isWorthTrying(size_t index, int64_t tokens) const {
    const Candidate &candidate = group.candidates[index];
    // Whoever asks for pipelining wants overlap, which takes two blocks.
    if (forced == plan::strategies::pipelined && candidate.cut.blocks.size() == 1 &&
        tokens >= 2 * TileRows(group.cluster).least)
      return false;
    if (forced.value_or(candidate.strategy) != candidate.strategy ||
        !hasRoomForBlocks(group, candidate, tokens))
      return false;
    // No GPU runs f32. Such a plan is direct only on request, to check the schedule exactly.
    if (candidate.strategy == plan::strategies::direct && forced != candidate.strategy)
      return group.plan.dtype != plan::DType::F32 &&
             directSupportOf(group.cluster, group.plan.tp) >=
                 (candidate.cut.blocks.size() == 1 ? plan::DirectSupport::Exchanges
                                                   : plan::DirectSupport::Persistent);
    return candidate.strategy != plan::strategies::fused ||
           ((forced || (group.cluster.fused.isInAuto && group.isWorthFusing(index))) &&
            !group.whyNotFusable(index));
  }

  /// The fastest with one block stays too. A cut may lose at the low end of the range, where its
  /// last tiles are nearly empty.
  void keepFastest(std::vector<Finalist> &tried, size_t count) const {
    std::ranges::sort(tried, {}, [](const Finalist &each) {
      return std::tuple(each.expectedMicros, each.scheduled.pick.candidate,
                        each.scheduled.pick.rowAlignment, each.scheduled.pick.blocks);
    });
    const auto whole = std::ranges::find_if(tried, [&](const Finalist &each) {
      return group.candidates[each.scheduled.pick.candidate].cut.blocks.size() == 1;
    });
    if (whole != tried.end() && std::cmp_greater_equal(whole - tried.begin(), count))
      std::iter_swap(whole, tried.begin() + static_cast<ptrdiff_t>(count++));
    tried.resize(std::min(tried.size(), count));
  }

  /// Keeps each strategy's best, where any time that was simulated beats a bound.
  void noteAlternative(const Pick &pick, double micros, bool isBound) {
    const Candidate &candidate = group.candidates[pick.candidate];
    Alternative alternative{candidate.strategy,
                            pick.blocks.empty() ? candidate.cut.blocks : pick.blocks,
                            micros / serialMicros, isBound};
    const auto known =
        std::ranges::find(alternatives, alternative.strategy, &Alternative::strategy);
    if (known == alternatives.end())
      alternatives.push_back(std::move(alternative));
    else if (std::pair(isBound, alternative.shareOfSerial) <
             std::pair(known->isBound, known->shareOfSerial))
      *known = std::move(alternative);
  }

  Finalist tryOut(const Pick &pick, Effort effort) {
    ScheduledCandidate scheduled = group.schedule(pick, effort);
    const double micros = forecaster.at(scheduled, pick.maxTokens).expectedMicros();
    noteAlternative(pick, micros, /*isBound=*/false);
    return {std::move(scheduled), micros};
  }

  [[nodiscard]] std::vector<Finalist> fastestAt(int64_t tokens) {
    double fastestMicros = std::numeric_limits<double>::infinity();
    // These have many groupings and orders, so only the most promising get a full search.
    std::vector<Finalist> persistent = tryAll(tokens, /*arePersistent=*/true, fastestMicros);
    std::vector<Finalist> fastest = tryAll(tokens, /*arePersistent=*/false, fastestMicros);
    keepFastest(persistent, persistentFinalists);
    for (const Finalist &each : persistent) {
      const Pick &pick = each.scheduled.pick;
      fastest.push_back(tryOut(pick, Effort::Full));
      if (group.candidates[pick.candidate].strategy == plan::strategies::direct)
        if (const std::optional<Pick> refined = refineCut(group, each.scheduled))
          fastest.push_back(tryOut(*refined, Effort::Full));
    }
    keepFastest(fastest, finalists);
    return fastest;
  }

  /// Skips those that cannot beat `fastestMicros`, and keeps that up to date.
  [[nodiscard]] std::vector<Finalist> tryAll(int64_t tokens, bool arePersistent,
                                             double &fastestMicros) {
    std::vector<Finalist> tried;
    for (size_t index = 1; index < group.candidates.size(); ++index) {
      const Candidate &candidate = group.candidates[index];
      if (isPersistent(candidate) != arePersistent || !isWorthTrying(index, tokens))
        continue;
      for (const int64_t alignment : alignmentsFor(group, candidate, tokens)) {
        const Pick pick{index, tokens, alignment};
        if (const double least = group.leastMicros(pick); least > fastestMicros) {
          noteAlternative(pick, least, /*isBound=*/true);
          continue;
        }
        tried.push_back(tryOut(pick, arePersistent ? Effort::Quick : Effort::Full));
        fastestMicros = std::min(fastestMicros, tried.back().expectedMicros);
      }
    }
    return tried;
  }

  const RegionGroup &group;
  Forecaster forecaster;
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
  for (int64_t upTo = group.plan.maxTokens; upTo >= fromTokens;)
    upTo = search.decide(std::max(fromTokens, boundaryBelow(group, upTo) + 1), upTo) - 1;
  std::ranges::reverse(search.decisions);
  return std::move(search.decisions);
}

} // namespace tpo
