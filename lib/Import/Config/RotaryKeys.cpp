#include "RotaryKeys.h"

#include <cmath>

using llvm::StringRef;

namespace tpo {
namespace {

using Kind = plan::RotaryScaling::Kind;

constexpr StringRef originalKey = "original_max_position_embeddings";

double requiredNumber(const ConfigObject &rope, StringRef key, StringRef typeKey) {
  if (const std::optional<double> number = rope.positiveNumber(key))
    return *number;
  throw badConfig(rope.describe(typeKey), ", but its \"", key.str(),
                  "\" is missing; add it from the model's own config.json");
}

void readLlama3(const ConfigObject &rope, StringRef typeKey, plan::RotaryScaling &scaling,
                ModelSpec &spec) {
  scaling.lowFreqFactor = requiredNumber(rope, "low_freq_factor", typeKey);
  scaling.highFreqFactor = requiredNumber(rope, "high_freq_factor", typeKey);
  if (scaling.highFreqFactor == scaling.lowFreqFactor) {
    spec.otherFeatures.emplace_back("rope scaling with no smooth band");
    scaling = {};
  } else if (scaling.highFreqFactor < scaling.lowFreqFactor)
    throw badConfig(rope.describe("high_freq_factor"), " and ", rope.describe("low_freq_factor"),
                    "; make the first one larger");
}

void readYarn(const ConfigObject &rope, plan::RotaryScaling &scaling) {
  scaling.betaFast = rope.positiveNumber("beta_fast").value_or(32);
  scaling.betaSlow = rope.positiveNumber("beta_slow").value_or(1);
  scaling.truncates = rope.boolean("truncate").value_or(true);
  const auto magnitude = [&](double weight) {
    return scaling.factor <= 1 ? 1 : (0.1 * weight * std::log(scaling.factor)) + 1;
  };
  const std::optional<double> weight = rope.positiveNumber("mscale");
  const std::optional<double> sharedWeight = rope.positiveNumber("mscale_all_dim");
  scaling.attentionFactor =
      rope.positiveNumber("attention_factor")
          .value_or(weight && sharedWeight ? magnitude(*weight) / magnitude(*sharedWeight)
                                           : magnitude(1));
}

plan::RotaryScaling readScaling(const ConfigObject &json, const ConfigObject &rope,
                                ModelSpec &spec) {
  const StringRef typeKey = rope.pickKey({"rope_type", "type"});
  const std::string type = rope.string(typeKey).value_or("default");
  plan::RotaryScaling scaling;
  if (type == "linear")
    scaling.kind = Kind::Linear;
  else if (type == "llama3")
    scaling.kind = Kind::Llama3;
  // Phi-3's first configs call LongRoPE "yarn".
  else if (type == "yarn" && spec.checkpoint != CheckpointKind::Phi3)
    scaling.kind = Kind::Yarn;
  else if (type != "default") {
    spec.otherFeatures.push_back(rope.describeFeature("this rope scaling", typeKey));
    return scaling;
  }
  if (rope.has("mrope_section"))
    spec.otherFeatures.push_back(rope.describeFeature("multimodal rope", "mrope_section"));
  if (scaling.kind == Kind::None)
    return scaling;

  scaling.factor = requiredNumber(rope, "factor", typeKey);
  if (scaling.kind == Kind::Linear)
    return scaling;
  scaling.originalPositions = (json.has(originalKey) ? json : rope)
                                  .integer(originalKey, 1, maxConfigCount)
                                  .value_or(spec.maxPositions);
  if (scaling.kind == Kind::Llama3)
    readLlama3(rope, typeKey, scaling, spec);
  else
    readYarn(rope, scaling);
  return scaling;
}

/// transformers 5 renamed `rope_scaling` to `rope_parameters`, and moved `rope_theta` into it.
/// There it may hold one object for each type of layer.
std::optional<ConfigObject> findParameters(const ConfigObject &json, StringRef layerType) {
  std::optional<ConfigObject> parameters = json.child("rope_parameters");
  return parameters && parameters->has(layerType) ? parameters->child(layerType) : parameters;
}

} // namespace

RotarySpec readRotary(const ConfigObject &json, ModelSpec &spec) {
  RotarySpec rotary;
  rotary.base = json.positiveNumber("rope_theta").value_or(rotary.base);
  const std::optional<ConfigObject> parameters = findParameters(json, "full_attention");
  const std::optional<ConfigObject> scaling = json.child("rope_scaling");
  const std::optional<ConfigObject> &rope =
      scaling && !scaling->keys().empty() ? scaling : parameters;

  constexpr StringRef partialKey = "partial_rotary_factor";
  const ConfigObject &partial = rope && rope->has(partialKey) ? *rope : json;
  if (const double share = partial.positiveNumber(partialKey).value_or(1); share != 1) {
    const bool isPhi =
        llvm::is_contained({CheckpointKind::Phi, CheckpointKind::Phi3}, spec.checkpoint);
    const auto dim = static_cast<int64_t>(static_cast<double>(spec.headDim) * std::min(share, 1.0));
    // Other families ignore the key, or pair their elements in ways of their own.
    if (isPhi && share < 1 && dim > 0 && dim % 2 == 0)
      rotary.dim = dim;
    else
      spec.otherFeatures.push_back(partial.describeFeature("partial rotary embedding", partialKey));
  }
  if (!rope)
    return rotary;

  rotary.base = rope->positiveNumber("rope_theta").value_or(rotary.base);
  // transformers would drop the second object, and its base with it.
  if (parameters && parameters->positiveNumber("rope_theta").value_or(rotary.base) != rotary.base)
    throw badConfig(parameters->describe("rope_theta"),
                    R"(, but "rope_scaling" replaces that object; merge the two)");
  rotary.scaling = readScaling(json, *rope, spec);
  return rotary;
}

RotarySpec readWindowRotary(const ConfigObject &json, ModelSpec &spec, StringRef baseKey) {
  RotarySpec rotary;
  rotary.base = json.positiveNumber(baseKey).value_or(rotary.base);
  if (const std::optional<ConfigObject> rope = findParameters(json, "sliding_attention")) {
    rotary.base = rope->positiveNumber("rope_theta").value_or(rotary.base);
    rotary.scaling = readScaling(json, *rope, spec);
  }
  return rotary;
}

std::vector<bool> readRotatingLayers(const ConfigObject &json, const ModelSpec &spec) {
  // Despite the key's name, a 1 marks a layer that has it.
  const auto listed = json.integers("no_rope_layers").value_or(std::vector<int64_t>());
  if (!listed.empty() && listed.size() < spec.layers.size())
    throw badConfig("\"no_rope_layers\" covers ", listed.size(), " of ", spec.layers.size(),
                    " layers; give one entry for each");
  const int64_t step = json.integer("no_rope_layer_interval", 1, maxConfigCount).value_or(4);
  std::vector<bool> rotates(spec.layers.size());
  for (int64_t index = 0; index < std::ssize(rotates); ++index)
    rotates[index] = listed.empty() ? (index + 1) % step != 0 : listed[index] != 0;
  return rotates;
}

} // namespace tpo
