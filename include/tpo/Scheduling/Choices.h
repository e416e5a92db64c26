#pragma once

#include "plan/Plan.h"

#include <optional>
#include <string>
#include <vector>

namespace tpo {

/// The best that one strategy did in a search.
struct Alternative {
  std::string strategy;
  std::vector<int64_t> blocks;
  /// Its simulated time over the serial one, with the margin for a slow host.
  double shareOfSerial = 0;
  /// It was dropped before its steps were ordered, since even this lower bound lost.
  bool isBound = false;
};

/// What --tpo-choose-schedule decided for one region and one range of token counts.
struct Choice {
  /// The region's symbol, which is also its function's name in the plan.
  std::string function;
  /// Where the region lies in the model, such as "between attentions (63 calls)".
  std::string label;
  int64_t calls = 0;
  /// Both ends are included.
  int64_t fromTokens = 0;
  int64_t upToTokens = 0;
  std::string strategy = plan::strategies::serial;
  std::vector<int64_t> blocks;
  /// Simulated times of one call at `upToTokens`: with no overlap, as chosen, and of the kernels
  /// of the serial schedule alone.
  double serialMicros = 0;
  double chosenMicros = 0;
  double computeMicros = 0;
  /// A clause that can follow the choice, such as "hides 412 of 610 us of communication".
  std::string reason;
  /// The other regions that had to take the same ranges and blocks.
  std::vector<std::string> sharesCutsWith;
  /// Whether its all-reduces run in one shot, or as a reduce-scatter and an all-gather. Empty if it
  /// has none.
  std::optional<bool> isOneShot;
  bool hasWeightGradients = false;
  /// Each strategy that was tried at `upToTokens`, fastest first. Regions that share cuts are timed
  /// together.
  std::vector<Alternative> alternatives;
  /// The region's collectives in order, such as "all-gather".
  std::vector<std::string> collectives;
  /// Of the candidate that the search picked; beside a `fused` one, a backward region's own
  /// `strategy` is `pipelined`. Empty for a schedule that was set by hand.
  std::string searchedStrategy;
  /// The function is one of the plan's flow, and the counts are among those that the flow serves.
  bool isFlowing = false;
  /// Before the search fitted them to whole tiles.
  std::vector<int64_t> searchedBlocks;
};

} // namespace tpo
