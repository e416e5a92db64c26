// The keys and fixed traits that belong to one family.
#include "Families.h"
#include "RotaryKeys.h"

#include <cmath>

using llvm::StringRef;

namespace tpo {
namespace {

constexpr int64_t gptMlpRatio = 4;

ExpertsSpec &readExperts(const ConfigObject &json, ModelSpec &spec, StringRef countKey,
                         StringRef sizeKey) {
  ExpertsSpec &experts = spec.experts.emplace();
  experts.count = json.requiredSize(countKey, maxConfigExperts);
  experts.perToken = json.requiredSize("num_experts_per_tok", experts.count);
  experts.intermediateSize = json.requiredSize(sizeKey, maxConfigWidth);
  for (LayerSpec &layer : spec.layers)
    layer.hasExperts = true;
  return experts;
}

ExpertsSpec &readMixtralExperts(const ConfigObject &json, ModelSpec &spec) {
  return readExperts(json, spec, json.pickKey({"num_experts", "num_local_experts"}),
                     "intermediate_size");
}

ExpertsSpec &readQwenExperts(const ConfigObject &json, ModelSpec &spec) {
  ExpertsSpec &experts = readExperts(json, spec, json.pickKey({"num_local_experts", "num_experts"}),
                                     "moe_intermediate_size");
  const int64_t step = json.integer("decoder_sparse_step", 1, maxConfigCount).value_or(1);
  const auto denseLayers = json.integers("mlp_only_layers").value_or(std::vector<int64_t>());
  for (int64_t index = 0; index < std::ssize(spec.layers); ++index)
    spec.layers[index].hasExperts =
        (index + 1) % step == 0 && !llvm::is_contained(denseLayers, index);
  return experts;
}

void readLatentAttention(const ConfigObject &json, ModelSpec &spec) {
  const int64_t widestHead = maxConfigWidth / spec.heads;
  const LatentSpec latent = {.queryRank =
                                 json.integer("q_lora_rank", 0, maxConfigWidth).value_or(0),
                             .kvRank = json.requiredSize("kv_lora_rank", maxConfigWidth),
                             .rotaryDim = json.requiredSize("qk_rope_head_dim", widestHead),
                             .valueDim = json.requiredSize("v_head_dim", widestHead)};
  spec.latent = latent;
  spec.headDim = json.requiredSize("qk_nope_head_dim", widestHead) + latent.rotaryDim;
  spec.kvHeads = spec.heads;
}

ExpertsSpec &readDeepSeekExperts(const ConfigObject &json, ModelSpec &spec) {
  ExpertsSpec &experts = readExperts(json, spec, "n_routed_experts", "moe_intermediate_size");
  experts.sharedSize =
      experts.intermediateSize *
      json.integer("n_shared_experts", 0, maxConfigWidth / experts.intermediateSize).value_or(0);
  experts.groups = json.integer("n_group", 1, maxConfigExperts).value_or(1);
  experts.groupsPerToken = json.integer("topk_group", 1, experts.groups).value_or(experts.groups);
  const int64_t denseLayers = json.integer("first_k_dense_replace", 0, maxConfigCount).value_or(0);
  const int64_t step = json.integer("moe_layer_freq", 1, maxConfigCount).value_or(1);
  for (int64_t index = 0; index < std::ssize(spec.layers); ++index)
    spec.layers[index].hasExperts = index >= denseLayers && index % step == 0;
  return experts;
}

void setGptTraits(ModelSpec &spec) {
  spec.isLayerNorm = true;
  spec.hasNormBias = true;
  spec.isGated = false;
}

void noteIfSet(const ConfigObject &json, ModelSpec &spec, StringRef key, StringRef feature) {
  if (json.boolean(key).value_or(false))
    spec.otherFeatures.push_back(json.describeFeature(feature, key));
}

void refuseIfSet(const ConfigObject &json, StringRef key, const char *feature) {
  if (json.boolean(key).value_or(false))
    throw unknownFeature(json, key, feature);
}

} // namespace

void readMixtralKeys(const ConfigObject &json, ModelSpec &spec) { readMixtralExperts(json, spec); }

void readQwen2MoeKeys(const ConfigObject &json, ModelSpec &spec) {
  ExpertsSpec &experts = readQwenExperts(json, spec);
  experts.sharedSize = json.requiredSize("shared_expert_intermediate_size", maxConfigWidth);
  experts.hasSharedGate = true;
  spec.hasQkvBias = json.boolean("qkv_bias").value_or(true);
}

void readQwen3MoeKeys(const ConfigObject &json, ModelSpec &spec) { readQwenExperts(json, spec); }

void readGptOssKeys(const ConfigObject &json, ModelSpec &spec) {
  ExpertsSpec &experts = readMixtralExperts(json, spec);
  experts.hasBias = true;
  experts.hasRouterBias = true;
  spec.hasSinks = true;
}

void readDeepSeekV2Keys(const ConfigObject &json, ModelSpec &spec) {
  readLatentAttention(json, spec);
  readDeepSeekExperts(json, spec);
}

void readDeepSeekV3Keys(const ConfigObject &json, ModelSpec &spec) {
  readLatentAttention(json, spec);
  readDeepSeekExperts(json, spec).hasRouterBias = true;
  spec.predictionLayers = json.integer("num_nextn_predict_layers", 0, maxConfigLayers).value_or(0);
}

void readGemmaKeys(const ConfigObject & /*json*/, ModelSpec &spec) {
  spec.embeddingScale = std::sqrt(static_cast<double>(spec.hiddenSize));
  spec.hasNormOffset = true;
  // The first releases say "gelu" and mean its approximation.
  if (spec.activation == plan::Activation::Gelu)
    spec.activation = plan::Activation::GeluTanh;
}

void readGemma2Keys(const ConfigObject &json, ModelSpec &spec) {
  readGemmaKeys(json, spec);
  spec.hasOutputNorms = true;
  spec.scoreSoftCap = json.positiveNumber("attn_logit_softcapping").value_or(0);
  spec.logitSoftCap = json.positiveNumber("final_logit_softcapping").value_or(0);
  const std::optional<double> scalar = json.positiveNumber("query_pre_attn_scalar");
  if (scalar && *scalar != static_cast<double>(spec.headDim))
    spec.scoreScale = 1 / std::sqrt(*scalar);
}

void readGemma3Keys(const ConfigObject &json, ModelSpec &spec) {
  readGemma2Keys(json, spec);
  spec.windowRotary = readWindowRotary(json, spec);
}

void readGpt2Keys(const ConfigObject &json, ModelSpec &spec) {
  setGptTraits(spec);
  spec.positions = PositionKind::Learned;
  spec.intermediateSize =
      json.integer("n_inner", 1, maxConfigWidth).value_or(gptMlpRatio * spec.hiddenSize);
  spec.dropout.attention = json.probability("attn_pdrop");
  if (!json.boolean("scale_attn_weights").value_or(true))
    spec.scoreScale = 1;
  noteIfSet(json, spec, "scale_attn_by_inverse_layer_idx", "scaling of attention by depth");
  refuseIfSet(json, "add_cross_attention", "cross-attention");
}

void readMptKeys(const ConfigObject &json, ModelSpec &spec) {
  setGptTraits(spec);
  const bool hasBias = !json.boolean("no_bias").value_or(true);
  spec.hasNormBias = spec.hasQkvBias = spec.hasOutputBias = spec.hasMlpBias = hasBias;
  spec.intermediateSize =
      spec.hiddenSize *
      json.integer("expansion_ratio", 1, maxConfigWidth / spec.hiddenSize).value_or(gptMlpRatio);
  if (json.has("logit_scale"))
    spec.otherFeatures.push_back(json.describeFeature("scaled logits", "logit_scale"));

  spec.positions = PositionKind::Alibi;
  const std::optional<ConfigObject> attention = json.child("attn_config");
  if (!attention)
    return;
  if (!attention->boolean("alibi").value_or(true))
    spec.positions = PositionKind::Learned;
  if (attention->string("attn_type").value_or("multihead_attention") != "multihead_attention")
    throw unknownFeature(*attention, "attn_type", "this kind of attention");
  refuseIfSet(*attention, "qk_ln", "LayerNorm on queries and keys");
  refuseIfSet(*attention, "prefix_lm", "bidirectional attention");
  if (attention->has("clip_qkv"))
    spec.otherFeatures.push_back(attention->describeFeature("clipping", "clip_qkv"));
  spec.scoreScale = attention->positiveNumber("softmax_scale");
  spec.dropout.attention = attention->probability("attn_pdrop");
}

void readPhiKeys(const ConfigObject &json, ModelSpec &spec) {
  setGptTraits(spec);
  spec.hasParallelMlp = true;
  spec.hasHeadBias = true;
  refuseIfSet(json, "qk_layernorm", "LayerNorm on queries and keys");
}

void readPhiMoeKeys(const ConfigObject &json, ModelSpec &spec) {
  readMixtralExperts(json, spec);
  spec.isLayerNorm = true;
  spec.hasNormBias = true;
  spec.hasHeadBias = json.boolean("lm_head_bias").value_or(false);
}

} // namespace tpo
