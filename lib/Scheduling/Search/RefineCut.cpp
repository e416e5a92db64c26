#include "RefineCut.h"

#include "plan/fusion/FusedTiles.h"

#include <numeric>
#include <set>

namespace tpo {
namespace {

/// A longer batch moves in steps of several rows of tiles.
constexpr int64_t mostUnits = 32;
constexpr size_t mostTrials = 40;

/// `blocks` in whole units, of which each gets at least one.
std::vector<int64_t> inUnits(const std::vector<int64_t> &blocks, int64_t units) {
  const int64_t total = std::reduce(blocks.begin(), blocks.end());
  std::vector<int64_t> shares;
  int64_t before = 0;
  int64_t dealt = 0;
  for (const int64_t share : blocks) {
    before += share;
    const int64_t later = std::ssize(blocks) - std::ssize(shares) - 1;
    const int64_t end =
        std::clamp(((before * units) + (total / 2)) / total, dealt + 1, units - later);
    shares.push_back(end - std::exchange(dealt, end));
  }
  return shares;
}

} // namespace

std::optional<Pick> refineCut(const RegionGroup &group, const ScheduledCandidate &start) {
  const std::vector<int64_t> &blocks = group.candidates[start.pick.candidate].cut.blocks;
  const int64_t rowTiles = ceilDiv(start.pick.maxTokens, plan::fusedTileRows);
  const int64_t units = ceilDiv(rowTiles, ceilDiv(rowTiles, mostUnits));
  const size_t count = blocks.size();
  if (count == 1 || std::cmp_less_equal(units, count))
    return std::nullopt;

  Pick best = start.pick;
  best.blocks = inUnits(blocks, units);
  best.rowAlignment = plan::fusedTileRows / std::gcd(plan::fusedTileRows, group.plan.tp);
  double bestMicros = group.schedule(best, Effort::Quick).timing.deviceMicros;
  std::set<std::vector<int64_t>> tried{best.blocks};
  const auto tryMove = [&](size_t from, size_t to) {
    Pick trial = best;
    ++trial.blocks[to];
    if (--trial.blocks[from] == 0 || tried.size() == mostTrials ||
        !tried.insert(trial.blocks).second)
      return false;
    const double micros = group.schedule(trial, Effort::Quick).timing.deviceMicros;
    if (micros >= bestMicros)
      return false;
    best = std::move(trial);
    bestMicros = micros;
    return true;
  };
  for (bool hasMoved = true; std::exchange(hasMoved, false);)
    // From the ends inwards, since only the ends of a pipeline are exposed.
    for (size_t depth = 0; 2 * depth + 2 <= count; ++depth)
      for (const auto &[outer, inner] :
           {std::pair{count - 1 - depth, count - 2 - depth}, {depth, depth + 1}})
        hasMoved |= tryMove(outer, inner) || tryMove(outer, count / 2) || tryMove(inner, outer);

  const int64_t common =
      std::reduce(best.blocks.begin(), best.blocks.end(), int64_t{0}, std::gcd<int64_t, int64_t>);
  for (int64_t &share : best.blocks)
    share /= common;
  return bestMicros < start.timing.deviceMicros ? std::optional(best) : std::nullopt;
}

} // namespace tpo
