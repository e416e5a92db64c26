#pragma once

#include "harness/Batch.h"

#include <memory>
#include <random>

namespace tpo::stress {

constexpr int ranks = 4;

struct Schedule {
  std::string name;
  plan::Strategy strategy = plan::Strategy::Serial;
  /// As `#tpo.schedule` takes them.
  std::string blocks = "1";
};

/// One decoder layer that runs `schedule` at every token count. For a GPU it is large enough for
/// several tiles each way, and for the CPU it is quick.
std::shared_ptr<const plan::Plan> compileLayer(const Schedule &schedule, tpo_device_t device);

/// The first three are full, of one token, and empty. The rest are ragged, of any size, and have
/// even or lopsided shards. No two have the same inputs.
std::vector<harness::Batch> drawBatches(const plan::Plan &plan, int count, std::mt19937_64 &random);

} // namespace tpo::stress
