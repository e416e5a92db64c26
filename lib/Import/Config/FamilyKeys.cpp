// The keys and fixed traits that belong to one family.
#include "Families.h"
#include "RotaryKeys.h"

#include <cmath>

using llvm::StringRef;

namespace tpo {
namespace {

constexpr int64_t gptMlpRatio = 4;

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

void readQwen2MoeKeys(const ConfigObject &json, ModelSpec &spec) {
  spec.hasQkvBias = json.boolean("qkv_bias").value_or(true);
}

/// Its published size counts the balancing bias, which transformers keeps as a buffer.
void readDeepSeekV3Keys(const ConfigObject & /*json*/, ModelSpec &spec) {
  spec.experts->hasRouterBias = true;
}

void readGlmMoeKeys(const ConfigObject &json, ModelSpec &spec) {
  spec.hasQkNorm = json.boolean("use_qk_norm").value_or(false);
}

void readOlmo3Keys(const ConfigObject &json, ModelSpec &spec) {
  // "rope_scaling" applies only to the layers with no window.
  spec.windowRotary = readWindowRotary(json, spec, "rope_theta");
}

void readGraniteKeys(const ConfigObject &json, ModelSpec &spec) {
  spec.embeddingScale = json.positiveNumber("embedding_multiplier").value_or(1);
  spec.scoreScale = json.positiveNumber("attention_multiplier").value_or(1);
  spec.branchScale = json.positiveNumber("residual_multiplier").value_or(1);
  spec.logitScale = 1 / json.positiveNumber("logits_scaling").value_or(1);
}

void readSeedOssKeys(const ConfigObject &json, ModelSpec &spec) {
  spec.hasOutputBias = json.boolean("attention_out_bias").value_or(false);
  spec.dropout.residual = json.probability("residual_dropout");
}

void readSmolLm3Keys(const ConfigObject &json, ModelSpec &spec) {
  const std::vector<bool> rotates = readRotatingLayers(json, spec);
  if (llvm::is_contained(rotates, false))
    spec.otherFeatures.emplace_back("layers without rotary embedding");
  if (!json.has("layer_types"))
    for (size_t index = 0; index < rotates.size(); ++index)
      spec.layers[index].window *= rotates[index] ? 0 : 1;
}

void readGemmaKeys(const ConfigObject & /*json*/, ModelSpec &spec) {
  spec.embeddingScale = std::sqrt(static_cast<double>(spec.hiddenSize));
  spec.hasNormOffset = true;
  spec.roundsEmbeddingScale = true;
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
  // The key is in its config, but its attention never reads it.
  spec.scoreSoftCap = 0;
  spec.windowRotary = readWindowRotary(json, spec);
}

void readGemma4Keys(const ConfigObject &json, ModelSpec &spec) {
  for (const auto &[key, feature] :
       {std::pair("hidden_size_per_layer_input", "an embedding for each layer"),
        std::pair("num_kv_shared_layers", "a KV cache that layers share")})
    if (json.integer(key, 0, maxConfigCount).value_or(0) > 0)
      throw unknownFeature(json, key, feature);
  spec.embeddingScale = std::sqrt(static_cast<double>(spec.hiddenSize));
  spec.scoreScale = 1;
  spec.logitSoftCap = json.positiveNumber("final_logit_softcapping").value_or(0);
  spec.layers.back().window = 0;

  KvSpec &kv = spec.globalKv.emplace(
      KvSpec{spec.kvHeads, 0, json.boolean("attention_k_eq_v").value_or(false)});
  const int64_t widestHead = maxConfigWidth / spec.heads;
  // transformers saves the global layers' sizes again for each of them.
  const std::optional<ConfigObject> layers = json.child("per_layer_config");
  if (const auto own =
          layers && !layers->keys().empty() ? layers->child(layers->keys().back()) : std::nullopt) {
    kv.headDim = own->integer("head_dim", 1, widestHead).value_or(spec.headDim);
    kv.heads = own->integer("num_key_value_heads", 1, spec.heads).value_or(kv.heads);
  } else {
    kv.headDim = json.requiredSize("global_head_dim", widestHead);
    if (kv.keysAreValues)
      kv.heads = json.integer("num_global_key_value_heads", 1, spec.heads).value_or(kv.heads);
  }
  if (spec.heads % kv.heads != 0)
    throw badConfig(kv.heads, " global KV heads cannot be shared by ", spec.heads,
                    " attention heads; use a divisor of ", spec.heads);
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
  spec.isLayerNorm = true;
  spec.hasNormBias = true;
  spec.hasHeadBias = json.boolean("lm_head_bias").value_or(false);
}

} // namespace tpo
