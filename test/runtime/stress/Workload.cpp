#include "runtime/stress/Workload.h"

#include "plan/Plan.h"
#include "property/Compile.h"
#include "support/Error.h"
#include "tpo/Conversion/Strategy.h"

#include <algorithm>

namespace tpo::stress {
namespace {

constexpr const char *layerStart = R"(
func.func @main(%x: !hidden, %sequences: !tpo.sequences) -> !hidden {
  %scale0 = tpo.parameter "norm0" : !vector
  %wq = tpo.parameter "q" : !square
  %wk = tpo.parameter "k" : !square
  %wv = tpo.parameter "v" : !square
  %wo = tpo.parameter "o" : !square
  %scale1 = tpo.parameter "norm1" : !vector
  %w_up = tpo.parameter "up" : !up
  %w_down = tpo.parameter "down" : !down

  %normed0 = tpo.rms_norm %x, %scale0 epsilon = 1.0e-5 : !hidden, !vector
  %q = tpo.linear %normed0, %wq : !hidden, !square -> !hidden
  %k = tpo.linear %normed0, %wk : !hidden, !square -> !hidden
  %v = tpo.linear %normed0, %wv : !hidden, !square -> !hidden
  %attended = tpo.attention %q, %k, %v, %sequences head_dim = 16 : !hidden, !hidden
  %o = tpo.linear %attended, %wo : !hidden, !square -> !hidden
  %stream = tpo.add %x, %o : !hidden
  %normed1 = tpo.rms_norm %stream, %scale1 epsilon = 1.0e-5 : !hidden, !vector
  %up = tpo.linear %normed1, %w_up : !hidden, !up -> !inner
)";

constexpr const char *biasedActivation = R"(
  %b_up = tpo.parameter "up_bias" : !bias
  %biased = tpo.bias %up, %b_up : !inner, !bias
  %active = tpo.activate silu %biased : !inner
)";

constexpr const char *gatedActivation = R"(
  %w_multiplier = tpo.parameter "multiplier" : !up
  %multiplier = tpo.linear %normed1, %w_multiplier : !hidden, !up -> !inner
  %active = tpo.activate silu %up, %multiplier : !inner
)";

constexpr const char *layerEnd = R"(
  %down = tpo.linear %active, %w_down : !inner, !down -> !hidden
  %y = tpo.add %stream, %down : !hidden
  return %y : !hidden
}
)";

std::string typesFor(int64_t hidden, int64_t inner) {
  const auto alias = [](const char *name, const auto &...shape) {
    return concat("!", name, " = tensor<", concat(shape, "x")..., "bf16>\n");
  };
  return alias("hidden", "?", hidden) + alias("inner", "?", inner) + alias("vector", hidden) +
         alias("bias", inner) + alias("square", hidden, hidden) + alias("up", inner, hidden) +
         alias("down", hidden, inner);
}

std::vector<Schedule> cutsOf(const Schedule &schedule) {
  if (!schedule.takesEveryCut)
    return {schedule};
  std::vector<Schedule> cuts;
  for (const char *strategy :
       {plan::strategies::serial, plan::strategies::chunked, plan::strategies::pipelined,
        plan::strategies::direct, plan::strategies::fused})
    for (const Cut &cut : findStrategy(strategy)->getCuts()) {
      std::string blocks;
      for (const int64_t share : cut.blocks)
        blocks += concat(blocks.empty() ? "" : ", ", share);
      if (!cut.isOneShot)
        cuts.push_back({.strategy = strategy, .blocks = blocks});
    }
  return cuts;
}

std::string schedulesOf(const Schedule &schedule, int64_t capacity) {
  const std::vector<Schedule> cuts = cutsOf(schedule);
  std::string text;
  for (int64_t index = 0; index < std::ssize(cuts); ++index)
    text += concat(index == 0 ? "[" : ", ", "#tpo.schedule<", cuts[index].strategy,
                   ", up_to = ", capacity * (index + 1) / std::ssize(cuts), ", blocks = [",
                   cuts[index].blocks, "]>");
  return text + "]";
}

int64_t draw(int64_t least, int64_t most, std::mt19937_64 &random) {
  return std::uniform_int_distribution(least, most)(random);
}

/// `total` cut into `count` numbers, of which some are far above the mean and some are 0.
std::vector<int64_t> drawSplit(int64_t total, int64_t count, std::mt19937_64 &random) {
  std::vector<int64_t> shares(count);
  for (int64_t turn = 1; turn <= count; ++turn) {
    const int64_t share = turn == count ? total : draw(0, total, random);
    shares[draw(0, count - 1, random)] += share;
    total -= share;
  }
  return shares;
}

} // namespace

std::shared_ptr<const plan::Plan> compileLayer(const Schedule &schedule, tpo_device_t device) {
  const bool isLarge = device == TPO_DEVICE_CUDA;
  const int64_t capacity = isLarge ? 2560 : 160;
  return std::make_shared<const plan::Plan>(property::compile(
      {.graph = (isLarge ? typesFor(384, 1312) : typesFor(64, 96)) + layerStart +
                (schedule.isGated ? gatedActivation : biasedActivation) + layerEnd,
       .tp = ranks,
       .maxTokens = capacity,
       .cluster = "h100-sxm",
       .strategy = "auto",
       .schedules = schedulesOf(schedule, capacity)}));
}

std::vector<harness::Batch> drawBatches(const plan::Plan &plan, int count,
                                        std::mt19937_64 &random) {
  const std::array<int64_t, 3> edges{plan.maxTokens, 1, 0};
  std::vector<harness::Batch> batches;
  for (int number = 0; number < count; ++number) {
    const int64_t stratum = number - std::ssize(edges);
    const auto bound = [&](int64_t index) {
      return plan.maxTokens * index / (count - std::ssize(edges));
    };
    const int64_t tokens =
        stratum < 0 ? edges[number] : draw(bound(stratum) + 1, bound(stratum + 1), random);
    batches.push_back(
        {drawSplit(tokens, draw(1, 8, random), random),
         number % 2 == 0 ? std::vector<int64_t>() : drawSplit(tokens, plan.tp, random), number});
  }
  return batches;
}

} // namespace tpo::stress
