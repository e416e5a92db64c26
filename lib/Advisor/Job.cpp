#include "tpo/Advisor/Job.h"

#include "Rates.h"
#include "plan/Error.h"
#include "plan/Extent.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"

namespace tpo::advisor {
namespace {

/// Deals `layers` out to the `chunks`. The two ends, which also hold the embedding and the head,
/// are the first to take one fewer.
void deal(int64_t layers, const std::vector<int64_t *> &chunks) {
  const int64_t count = std::ssize(chunks);
  for (int64_t turn = 0; turn < count; ++turn) {
    const int64_t index = turn % 2 == 0 ? count - 1 - (turn / 2) : turn / 2;
    *chunks[index] = plan::evenShare(layers, count, count - 1 - turn).count;
  }
}

} // namespace

std::string flagsBetween(const Recipe &from, const Recipe &to) {
  std::vector<std::string> flags;
  const auto compare = [&](const char *flag, auto member, auto spell) {
    if (from.*member != to.*member)
      flags.push_back(concat(flag, " ", spell(to.*member)));
  };
  const auto byName = [](auto value) { return toString(value); };
  const auto asSwitch = [](bool isOn) { return isOn ? "on" : "off"; };
  compare("--tp", &Recipe::tp, std::identity());
  compare("--pp", &Recipe::pp, std::identity());
  compare("--vpp", &Recipe::vpp, std::identity());
  compare("--cp", &Recipe::cp, std::identity());
  compare("--ep", &Recipe::ep, std::identity());
  const auto compareGiven = [&](const char *flag, std::optional<int64_t> Recipe::*member) {
    if (const std::optional<int64_t> value = to.*member; value && value != from.*member)
      flags.push_back(concat(flag, " ", *value));
  };
  compareGiven("--expert-tp", &Recipe::expertTp);
  compareGiven("--first-stage-layers", &Recipe::firstStageLayers);
  compareGiven("--last-stage-layers", &Recipe::lastStageLayers);
  compare("--mbs", &Recipe::microBatch, std::identity());
  compare("--gbs", &Recipe::globalBatch, std::identity());
  compare("--sharding", &Recipe::sharding, byName);
  compare("--recompute", &Recipe::recompute, byName);
  compare("--precision", &Recipe::precision, byName);
  compare("--cp-exchange", &Recipe::contextExchange,
          [](ContextExchange kind) { return contextExchangeNames[static_cast<int>(kind)]; });
  compare("--overlap", &Recipe::overlap, byName);
  compare("--gradients", &Recipe::hasF32Gradients,
          [](bool isF32) { return isF32 ? "f32" : "bf16"; });
  compare("--sequence-parallel", &Recipe::isSequenceParallel, asSwitch);
  compare("--dp-overlap", &Recipe::overlapsDataParallel, asSwitch);
  compare("--pp-overlap", &Recipe::overlapsPipeline, asSwitch);
  return llvm::join(flags, " ");
}

std::string findOverlapObstacle(const Job &job, const Recipe &recipe, Overlap method) {
  if (method == Overlap::Off)
    return "";
  if (recipe.tp == 1)
    return "at tp=1 there is nothing to overlap";
  // In inference tpo splits an all-reduce in two by itself.
  if (!recipe.isSequenceParallel && (method != Overlap::Tpo || job.mode == Mode::Train))
    return "it needs sequence parallelism";
  return findLinkObstacle(job.cluster.topology, recipe.tp, methodOf(method));
}

std::string findTpoCaveat(const Job &job, const Recipe &recipe) {
  std::vector<std::string> features = listUnsupportedFeatures(job.model);
  if (recipe.precision == Precision::Fp8)
    features.emplace_back("FP8");
  if (recipe.cp > 1)
    features.emplace_back("context parallelism");
  if (job.mode == Mode::Train) {
    if (recipe.tp > 1 && !recipe.isSequenceParallel)
      features.emplace_back("training without sequence parallelism");
    if (const DropoutSpec &dropout = job.model.dropout;
        dropout.embedding + dropout.attention + dropout.residual > 0)
      features.emplace_back("dropout");
  }
  return features.empty() ? "" : "the runtime cannot yet run " + llvm::join(features, ", ");
}

bool canDeliver(const Job &job, const Recipe &recipe, Overlap method) {
  return findOverlapObstacle(job, recipe, method).empty() &&
         (method != Overlap::Tpo || findTpoCaveat(job, recipe).empty());
}

std::vector<int64_t> layersByChunk(int64_t depth, const Recipe &recipe) {
  std::vector<int64_t> layers(recipe.pp * recipe.vpp);
  std::vector<int64_t *> first;
  std::vector<int64_t *> last;
  std::vector<int64_t *> others;
  for (auto [chunk, count] : llvm::enumerate(layers)) {
    const auto stage = static_cast<int64_t>(chunk) % recipe.pp;
    if (stage == 0 && recipe.firstStageLayers)
      first.push_back(&count);
    else if (stage == recipe.pp - 1 && recipe.lastStageLayers)
      last.push_back(&count);
    else
      others.push_back(&count);
  }
  const int64_t firstLayers = recipe.firstStageLayers.value_or(0);
  const int64_t lastLayers = recipe.lastStageLayers.value_or(0);
  deal(firstLayers, first);
  deal(lastLayers, last);
  deal(depth - firstLayers - lastLayers, others);
  return layers;
}

} // namespace tpo::advisor
