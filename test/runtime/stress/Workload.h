#pragma once

#include "harness/Batch.h"

#include <memory>
#include <random>

namespace tpo::stress {

constexpr int ranks = 4;

struct Schedule {
  std::string name;
  std::string strategy = plan::strategies::serial;
  /// As `#tpo.schedule` takes them.
  std::string blocks = "1";
  /// A multi-GEMM kernel takes a gated activation into its epilogue, and runs any other beside it.
  bool isGated = false;
  /// In place of the above: every cut that `auto` tries, each for a range of token counts.
  bool takesEveryCut = false;
};

/// One decoder layer that runs `schedule` at every token count. For a GPU it is large enough for
/// several tiles each way, and for the CPU it is quick.
std::shared_ptr<const plan::Plan> compileLayer(const Schedule &schedule, tpo_device_t device);

/// The first three are full, of one token, and empty. The rest are ragged, spread over all sizes,
/// and have even or lopsided shards. No two have the same inputs.
std::vector<harness::Batch> drawBatches(const plan::Plan &plan, int count, std::mt19937_64 &random);

} // namespace tpo::stress
