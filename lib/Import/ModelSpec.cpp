// What follows from a spec alone: its size, and whether the runtime can run it.
#include "tpo/Import/ModelSpec.h"

#include <algorithm>

namespace tpo {
namespace {

int64_t countLinear(int64_t inputs, int64_t outputs, bool hasBias) {
  return (inputs + (hasBias ? 1 : 0)) * outputs;
}

int64_t countNorm(const ModelSpec &spec) { return spec.hiddenSize * (spec.hasNormBias ? 2 : 1); }

int64_t countMlp(const ModelSpec &spec, int64_t width, bool hasBias) {
  return ((spec.isGated ? 2 : 1) * countLinear(spec.hiddenSize, width, hasBias)) +
         countLinear(width, spec.hiddenSize, hasBias);
}

int64_t countLatentAttention(const ModelSpec &spec, const LatentSpec &latent) {
  const int64_t queryWidth = spec.heads * spec.headDim;
  const int64_t query = latent.queryRank == 0 ? spec.hiddenSize * queryWidth
                                              : latent.queryRank * (spec.hiddenSize + queryWidth);
  const int64_t down = spec.hiddenSize * (latent.kvRank + latent.rotaryDim);
  const int64_t up =
      latent.kvRank * spec.heads * (spec.headDim - latent.rotaryDim + latent.valueDim);
  return query + down + up + (spec.heads * latent.valueDim * spec.hiddenSize);
}

int64_t countAttention(const ModelSpec &spec) {
  if (spec.latent)
    return countLatentAttention(spec, *spec.latent);
  const int64_t qkvWidth = (spec.heads + (2 * spec.kvHeads)) * spec.headDim;
  return countLinear(spec.hiddenSize, qkvWidth, spec.hasQkvBias) +
         countLinear(spec.heads * spec.headDim, spec.hiddenSize, spec.hasOutputBias) +
         (spec.hasSinks ? spec.heads : 0);
}

int64_t countLayerNorms(const ModelSpec &spec) {
  const int64_t rowNorms = (spec.hasParallelMlp ? 1 : 2) + (spec.hasOutputNorms ? 2 : 0);
  return (rowNorms * countNorm(spec)) + (spec.hasQkNorm ? 2 * spec.headDim : 0) +
         (spec.latent ? spec.latent->queryRank + spec.latent->kvRank : 0);
}

} // namespace

LayerParameters countLayerParameters(const ModelSpec &spec, const LayerSpec &layer) {
  LayerParameters counts = {.attention = countAttention(spec), .norms = countLayerNorms(spec)};
  if (!layer.hasExperts || !spec.experts) {
    counts.mlp = countMlp(spec, spec.intermediateSize, spec.hasMlpBias);
    return counts;
  }
  const ExpertsSpec &experts = *spec.experts;
  if (experts.sharedSize > 0)
    counts.mlp = countMlp(spec, experts.sharedSize, spec.hasMlpBias);
  counts.router = countLinear(spec.hiddenSize, experts.count, experts.hasRouterBias) +
                  (experts.hasSharedGate ? spec.hiddenSize : 0);
  counts.experts = experts.count * countMlp(spec, experts.intermediateSize, experts.hasBias);
  return counts;
}

EndParameters countEndParameters(const ModelSpec &spec) {
  const int64_t table = spec.vocabSize * spec.hiddenSize;
  return {.embedding = table,
          .positions =
              spec.positions == PositionKind::Learned ? spec.maxPositions * spec.hiddenSize : 0,
          .finalNorm = countNorm(spec),
          .head = (spec.tiesEmbeddings ? 0 : table) + (spec.hasHeadBias ? spec.vocabSize : 0)};
}

int64_t countParameters(const ModelSpec &spec) {
  int64_t count = countEndParameters(spec).total();
  for (const LayerSpec &layer : spec.layers)
    count += countLayerParameters(spec, layer).total();
  return count;
}

int64_t countActiveParameters(const ModelSpec &spec) {
  int64_t count = countParameters(spec);
  if (const std::optional<ExpertsSpec> &experts = spec.experts)
    for (const LayerSpec &layer : spec.layers)
      count -= countLayerParameters(spec, layer).experts / experts->count *
               (experts->count - experts->perToken);
  return count;
}

std::vector<std::string> listUnsupportedFeatures(const ModelSpec &spec) {
  std::vector<std::string> features;
  const auto note = [&](bool isUsed, const char *feature) {
    if (isUsed)
      features.emplace_back(feature);
  };
  note(std::ranges::any_of(spec.layers, &LayerSpec::hasExperts), "a mixture of experts (MoE)");
  note(spec.latent.has_value(), "latent attention (MLA)");
  note(spec.hasSinks, "attention sinks");
  note(spec.scoreSoftCap != 0 || spec.logitSoftCap != 0, "logit soft-capping");
  note(spec.scoreScale.has_value(), "a custom scale of attention scores");
  note(spec.positions == PositionKind::Alibi, "ALiBi");
  note(spec.embeddingScale != 1, "scaled embeddings");
  note(spec.hasNormOffset, "norms that scale by 1 + weight");
  note(spec.hasOutputNorms, "norms after attention and the MLP");
  note(spec.hasParallelMlp, "an MLP beside attention");
  note(spec.hasHeadBias, "a bias on the logits");
  features.insert(features.end(), spec.otherFeatures.begin(), spec.otherFeatures.end());
  return features;
}

ModelSpec makeStandIn(ModelSpec spec) {
  if (spec.experts && std::ranges::any_of(spec.layers, &LayerSpec::hasExperts))
    spec.intermediateSize =
        (spec.experts->perToken * spec.experts->intermediateSize) + spec.experts->sharedSize;
  for (LayerSpec &layer : spec.layers)
    layer.hasExperts = false;
  if (spec.latent) {
    spec.headDim = spec.latent->valueDim;
    spec.kvHeads = 1;
  }
  if (spec.positions == PositionKind::Alibi)
    spec.positions = PositionKind::Learned;
  spec.experts.reset();
  spec.latent.reset();
  spec.scoreScale.reset();
  spec.scoreSoftCap = spec.logitSoftCap = 0;
  spec.embeddingScale = 1;
  spec.hasSinks = spec.hasNormOffset = spec.hasOutputNorms = false;
  spec.hasParallelMlp = spec.hasHeadBias = false;
  spec.dropout = {};
  spec.otherFeatures.clear();
  return spec;
}

} // namespace tpo
