#include "tpo/Advisor/Job.h"

#include "Advisor/Costs/Rates.h"
#include "plan/Extent.h"
#include "support/Error.h"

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

std::string whyNoOverlap(const Job &job, const Recipe &recipe, Overlap method) {
  if (method == Overlap::Off)
    return "";
  if (recipe.tp == 1)
    return "at tp=1 there is nothing to overlap";
  if (method == Overlap::Userbuffers && job.model.latent)
    return "Megatron turns it off for latent attention";
  if (method == Overlap::Userbuffers && recipe.precision == Precision::Fp8 &&
      recipe.fp8Recipe == Fp8Recipe::Blockwise)
    return "Transformer Engine cannot overlap blockwise FP8";
  // In inference tpo splits an all-reduce in two by itself.
  if (!recipe.isSequenceParallel && (method != Overlap::Tpo || job.mode == Mode::Train))
    return "it needs sequence parallelism";
  return whyUnsupportedOnLinks(job.cluster.topology, recipe.tp, methodOf(method));
}

QuantizationSpec quantizationOf(const Job &job, const Recipe &recipe) {
  const QuantizationSpec &stored = job.model.quantization;
  const bool isInteger = stored.format == WeightFormat::Int4 || stored.format == WeightFormat::Int8;
  return job.mode != Mode::Train || (recipe.lora && isInteger) ? stored : QuantizationSpec();
}

double modelFlopsPerToken(const Job &job) {
  const ModelSpec &model = job.model;
  const int64_t table = model.vocabSize * model.hiddenSize;
  const auto multiplyAddsOf = [&](const LayerSpec &layer) {
    const LayerParameters counts = countLayerParameters(model, layer);
    auto sum = static_cast<double>(counts.attention + counts.mlp);
    if (layer.hasExperts && model.experts)
      sum += static_cast<double>(counts.experts) * model.experts->perToken / model.experts->count;
    const int64_t keyDim = model.kvOf(layer).headDim;
    if (layer.mixer == Mixer::Attention)
      sum += job.sequenceTokens / 2.0 * model.heads *
             (keyDim + (model.latent ? model.latent->valueDim : keyDim));
    return sum;
  };
  double multiplyAdds =
      table + (job.recipe.predictionLayers * (multiplyAddsOf(model.layers.back()) + table +
                                              (2.0 * model.hiddenSize * model.hiddenSize)));
  for (const LayerSpec &layer : model.layers)
    multiplyAdds += multiplyAddsOf(layer);
  return 6 * multiplyAdds;
}

std::string findTpoCaveat(const Job &job, const Recipe &recipe) {
  std::vector<std::string> features = listUnsupportedFeatures(job.model);
  // The advisor prices experts with a sparse exchange and fast grouped GEMMs, which no plan has.
  std::erase(features, otherExpertsFeature);
  if (llvm::any_of(job.model.layers, [](const LayerSpec &layer) { return layer.hasExperts; }))
    features.insert(features.begin(), "a mixture of experts (MoE)");
  if (recipe.precision == Precision::Fp8)
    features.emplace_back("FP8");
  if (recipe.precision == Precision::Fp4)
    features.emplace_back("FP4");
  if (recipe.offloadsActivations())
    features.emplace_back("offloaded activations");
  if (recipe.cp > 1)
    features.emplace_back("context parallelism");
  if (job.model.quantization.format != WeightFormat::Bf16 &&
      llvm::none_of(features,
                    [](llvm::StringRef name) { return name.starts_with("quantization"); }))
    features.emplace_back("quantization");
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
  return whyNoOverlap(job, recipe, method).empty() &&
         (method != Overlap::Tpo || findTpoCaveat(job, recipe).empty());
}

std::vector<int64_t> layersByChunk(int64_t depth, const Recipe &recipe) {
  if (!recipe.chunkLayers.empty())
    return recipe.chunkLayers;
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
  // Multi-token prediction weighs so much that the last chunk takes only what the others leave.
  if (recipe.predictionLayers > 0 && others.size() == layers.size() && layers.size() > 1 &&
      !recipe.countsEmbeddingAsLayer && !recipe.countsLossAsLayer) {
    others.pop_back();
    const int64_t most = llvm::divideCeilSigned(depth, std::ssize(layers));
    layers.back() = std::max<int64_t>(depth - (most * std::ssize(others)), 0);
    deal(depth - layers.back(), others);
    return layers;
  }
  const int64_t firstLayers = recipe.firstStageLayers.value_or(0);
  const int64_t lastLayers = recipe.lastStageLayers.value_or(0);
  deal(firstLayers, first);
  deal(lastLayers, last);
  // A stage whose layers are given has its end besides them.
  const int64_t embedding = recipe.countsEmbeddingAsLayer && !recipe.firstStageLayers ? 1 : 0;
  const int64_t loss = recipe.countsLossAsLayer && !recipe.lastStageLayers ? 1 : 0;
  deal(depth - firstLayers - lastLayers + embedding + loss, others);
  layers.front() -= embedding;
  layers.back() -= loss;
  // Where the shares are uneven, an end may have had no layer to give up.
  for (int64_t *end : {&layers.front(), &layers.back()})
    if (*end < 0)
      *llvm::max_element(layers) += std::exchange(*end, 0);
  return layers;
}

} // namespace tpo::advisor
