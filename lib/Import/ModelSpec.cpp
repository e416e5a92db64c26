// Whether the runtime can run a model, and the nearest one that it can.
#include "tpo/Import/ModelSpec.h"

#include <algorithm>
#include <functional>
#include <utility>

namespace tpo {

std::vector<std::string> listFeaturesWithoutOps(const ModelSpec &spec) {
  std::vector<std::string> features;
  const auto note = [&](bool isUsed, const char *feature) {
    if (isUsed)
      features.emplace_back(feature);
  };
  const auto anyLayer = [&](const auto &test) { return std::ranges::any_of(spec.layers, test); };
  if (spec.recurrent)
    features.emplace_back(spec.recurrent->kind == RecurrentSpec::Kind::Mamba2
                              ? "state-space layers (Mamba-2)"
                              : "linear attention (Gated DeltaNet)");
  note(anyLayer([](const LayerSpec &layer) { return layer.mixer == Mixer::None || !layer.hasMlp; }),
       "layers of a single block");
  note(spec.indexer.has_value(), "sparse attention (DSA)");
  note(anyLayer(std::mem_fn(&LayerSpec::isChunked)), "chunked attention");
  note(spec.hasOutputGate, "a gate on attention's result");
  note(spec.globalKv.has_value(), "heads that differ between layers");
  note(!spec.hasNormWeight, "norms without weights");
  note(spec.experts && spec.experts->latentSize > 0, "experts in a latent space");
  note(spec.experts && spec.experts->hasOwnNorms, "norms around the experts");
  return features;
}

ModelSpec dropFeaturesWithoutOps(ModelSpec spec) {
  for (LayerSpec &layer : spec.layers)
    layer = {.window = layer.window, .hasExperts = layer.hasExperts};
  spec.recurrent.reset();
  spec.indexer.reset();
  spec.globalKv.reset();
  spec.hasOutputGate = false;
  spec.hasNormWeight = true;
  if (spec.experts) {
    spec.experts->latentSize = 0;
    spec.experts->hasOwnNorms = false;
  }
  return spec;
}

std::vector<std::string> listUnsupportedFeatures(const ModelSpec &spec) {
  std::vector<std::string> features;
  const auto note = [&](bool isUsed, const char *feature) {
    if (isUsed)
      features.emplace_back(feature);
  };
  note(std::ranges::any_of(spec.layers, &LayerSpec::hasExperts) &&
           !(spec.experts && spec.experts->router),
       otherExpertsFeature);
  note(spec.latent.has_value(), "latent attention (MLA)");
  note(spec.hasSinks, "attention sinks");
  note(spec.positions == PositionKind::Alibi, "ALiBi");
  note(spec.positions == PositionKind::None, "attention without positions");
  for (const std::vector<std::string> &more : {listFeaturesWithoutOps(spec), spec.otherFeatures})
    features.insert(features.end(), more.begin(), more.end());
  return features;
}

ModelSpec makeStandIn(ModelSpec spec) {
  spec = dropFeaturesWithoutOps(std::move(spec));
  if (spec.experts && std::ranges::any_of(spec.layers, &LayerSpec::hasExperts))
    spec.intermediateSize =
        (spec.experts->perToken * spec.experts->intermediateSize) + spec.experts->sharedSize;
  for (LayerSpec &layer : spec.layers)
    layer.hasExperts = false;
  if (spec.latent) {
    spec.headDim = spec.latent->valueDim;
    spec.kvHeads = 1;
  }
  if (spec.positions != PositionKind::Rotary)
    spec.positions = PositionKind::Learned;
  spec.experts.reset();
  spec.latent.reset();
  spec.scoreScale.reset();
  spec.scoreSoftCap = spec.logitSoftCap = 0;
  spec.embeddingScale = spec.branchScale = spec.logitScale = 1;
  spec.hasSinks = spec.hasNormOffset = spec.hasOutputNorms = false;
  spec.hasParallelMlp = spec.hasHeadBias = false;
  // A norm takes as long before its block as after it, and about as long over one head as over all.
  spec.hasInputNorms = true;
  spec.hasQkNorm |= std::exchange(spec.hasWideQkNorm, false);
  spec.dropout = {};
  spec.otherFeatures.clear();
  return spec;
}

} // namespace tpo
