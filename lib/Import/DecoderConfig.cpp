// Reads a config as the transformers library does, and refuses what tpo would compute differently.
#include "DecoderConfig.h"

#include "ConfigObject.h"

#include "llvm/ADT/StringSwitch.h"

#include <array>
#include <limits>

using llvm::StringRef;

namespace tpo {
namespace {

constexpr int64_t maxLayers = 1024;
constexpr int64_t maxWidth = int64_t{1} << 20;
constexpr int64_t maxCount = std::numeric_limits<int32_t>::max();

// Defaults that transformers gives all four families.
constexpr double defaultNormEpsilon = 1e-6;
constexpr double defaultRotaryBase = 10000;
constexpr int64_t defaultWindow = 4096;
constexpr int64_t defaultFullAttentionLayers = 28;

enum class Bias : uint8_t { Never, IfConfigured, QkvOnly };
enum class Windows : uint8_t { Never, EveryLayer, LaterLayersIfEnabled };

struct Family {
  /// Also how the names of its classes start, case apart.
  llvm::StringLiteral modelType;
  /// These two hold where the key is not mentioned. Otherwise they follow from the head count.
  std::optional<int64_t> kvHeads;
  std::optional<int64_t> headDim;
  Bias attentionBias = Bias::Never;
  Bias mlpBias = Bias::Never;
  Windows windows = Windows::Never;
  bool hasQkNorm = false;
};

constexpr std::array<Family, 4> families = {{
    {.modelType = "llama", .attentionBias = Bias::IfConfigured, .mlpBias = Bias::IfConfigured},
    {.modelType = "mistral", .kvHeads = 8, .windows = Windows::EveryLayer},
    {.modelType = "qwen2",
     .kvHeads = 32,
     .attentionBias = Bias::QkvOnly,
     .windows = Windows::LaterLayersIfEnabled},
    {.modelType = "qwen3",
     .kvHeads = 32,
     .headDim = 128,
     .attentionBias = Bias::IfConfigured,
     .windows = Windows::LaterLayersIfEnabled,
     .hasQkNorm = true},
}};

Error unsupported(const ConfigObject &json, StringRef key, const char *feature) {
  return badConfig(feature, " is not supported: ", json.describe(key), "; use a model without it");
}

bool isClassOf(const Family &family, StringRef name) {
  return name.consume_front_insensitive(family.modelType) &&
         (name.starts_with("For") || name == "Model");
}

const Family &findFamily(const ConfigObject &json) {
  const std::optional<std::string> modelType = json.string("model_type");
  const auto classes = json.strings("architectures").value_or(std::vector<std::string>());
  if (!modelType && classes.empty())
    throw badConfig("\"model_type\" is missing; give a model's config.json");
  for (const Family &family : families)
    if ((!modelType || *modelType == family.modelType) &&
        (classes.empty() || isClassOf(family, classes.front())))
      return family;

  std::string found = modelType ? json.describe("model_type") : "";
  if (!classes.empty())
    found += (modelType ? " and " : "") + json.describe("architectures");
  throw badConfig("unknown architecture: ", found, "; use a Llama, Mistral, Qwen2 or Qwen3 model");
}

void refuseOtherArithmetic(const ConfigObject &json) {
  for (const StringRef key : {"num_experts", "num_local_experts", "n_routed_experts"})
    if (json.integer(key, 0, maxCount).value_or(0) > 0)
      throw unsupported(json, key, "a mixture of experts");
  for (const StringRef key : {"quantization_config", "quantization", "compression_config"})
    if (json.has(key))
      throw unsupported(json, key, "quantization");
  if (json.has("dual_chunk_attention_config"))
    throw unsupported(json, "dual_chunk_attention_config", "dual chunk attention");
  if (!json.boolean("is_causal").value_or(true))
    throw unsupported(json, "is_causal", "bidirectional attention");
  if (json.boolean("use_bidirectional_attention").value_or(false))
    throw unsupported(json, "use_bidirectional_attention", "bidirectional attention");
}

void refusePartialRotary(const ConfigObject &json) {
  if (json.positiveNumber("partial_rotary_factor").value_or(1) != 1)
    throw unsupported(json, "partial_rotary_factor", "partial rotary embedding");
}

double readRotaryBase(const ConfigObject &json) {
  refusePartialRotary(json);
  double base = json.positiveNumber("rope_theta").value_or(defaultRotaryBase);
  // transformers 5 renamed the first to the second, and moved rope_theta into it.
  for (const StringRef name : {"rope_scaling", "rope_parameters"}) {
    const std::optional<ConfigObject> rope = json.child(name);
    if (!rope)
      continue;
    for (const StringRef key : {"rope_type", "type"})
      if (rope->string(key).value_or("default") != "default")
        throw unsupported(*rope, key, "rope scaling");
    refusePartialRotary(*rope);
    base = rope->positiveNumber("rope_theta").value_or(base);
    for (const StringRef key : rope->keys())
      if (!llvm::is_contained({"rope_type", "type", "rope_theta", "partial_rotary_factor"}, key))
        throw unsupported(*rope, key, "rope scaling");
  }
  return base;
}

Activation readActivation(const ConfigObject &json) {
  const std::string name = json.string("hidden_act").value_or("silu");
  const auto activation =
      llvm::StringSwitch<std::optional<Activation>>(name)
          .Cases({"silu", "swish"}, Activation::Silu)
          .Case("gelu", Activation::Gelu)
          .Cases({"gelu_pytorch_tanh", "gelu_new", "gelu_fast"}, Activation::GeluTanh)
          .Case("relu", Activation::Relu)
          .Default(std::nullopt);
  if (!activation)
    throw badConfig("unknown activation: ", json.describe("hidden_act"),
                    "; use silu, gelu, gelu_pytorch_tanh or relu");
  return *activation;
}

bool readBias(const ConfigObject &json, const Family &family, StringRef key, Bias bias) {
  const bool isAskedFor = json.boolean(key).value_or(false);
  if (isAskedFor && bias == Bias::Never)
    throw badConfig(json.describe(key), ", but a ", family.modelType.data(),
                    " model has no such bias; remove the key");
  return isAskedFor && bias == Bias::IfConfigured;
}

void readHeads(const ConfigObject &json, const Family &family, DecoderConfig &config) {
  const auto readOrDefault = [&](StringRef key, std::optional<int64_t> familyDefault) {
    return json.mentions(key) ? json.integer(key, 1, maxWidth) : familyDefault;
  };
  config.heads = json.requiredSize("num_attention_heads", maxWidth);
  config.kvHeads = readOrDefault("num_key_value_heads", family.kvHeads).value_or(config.heads);
  if (config.heads % config.kvHeads != 0)
    throw badConfig(config.kvHeads, " KV heads cannot be shared by ", config.heads,
                    " attention heads; set \"num_key_value_heads\" to a divisor of ", config.heads);

  const std::optional<int64_t> headDim = readOrDefault("head_dim", family.headDim);
  if (!headDim && config.hiddenSize % config.heads != 0)
    throw badConfig(config.heads, " attention heads do not divide a hidden size of ",
                    config.hiddenSize, "; correct one of them, or add \"head_dim\"");
  config.headDim = headDim.value_or(config.hiddenSize / config.heads);
  if (config.headDim % 2 != 0)
    throw badConfig("heads are ", config.headDim,
                    " wide, but rotary embedding turns pairs; use an even \"head_dim\"");
  if (config.heads * config.headDim > maxWidth)
    throw badConfig(config.heads, " heads of ", config.headDim, " are wider than the limit of ",
                    maxWidth, R"(; check "num_attention_heads" and "head_dim")");
}

/// The window of the layers that have one; 0 if none does.
int64_t readWindow(const ConfigObject &json, const Family &family) {
  if (family.windows == Windows::Never || (family.windows == Windows::LaterLayersIfEnabled &&
                                           !json.boolean("use_sliding_window").value_or(false)))
    return 0;
  if (!json.mentions("sliding_window"))
    return defaultWindow;
  return json.integer("sliding_window", 1, maxCount).value_or(0);
}

std::vector<int64_t> readWindows(const ConfigObject &json, const Family &family) {
  const int64_t layers = json.requiredSize("num_hidden_layers", maxLayers);
  const int64_t window = readWindow(json, family);
  std::vector<int64_t> windows(layers, window);

  const std::optional<std::vector<std::string>> types = json.strings("layer_types");
  if (!types) {
    if (family.windows == Windows::LaterLayersIfEnabled) {
      const int64_t fullLayers =
          json.integer("max_window_layers", 0, maxCount).value_or(defaultFullAttentionLayers);
      std::fill_n(windows.begin(), std::min(fullLayers, layers), 0);
    }
    return windows;
  }

  if (std::ssize(*types) < layers)
    throw badConfig("\"layer_types\" covers ", types->size(), " of ", layers,
                    " layers; give one entry for each");
  for (auto [type, layerWindow] : llvm::zip(*types, windows)) {
    if (type == "full_attention")
      layerWindow = 0;
    else if (type != "sliding_attention")
      throw badConfig(R"("layer_types" holds ")", type,
                      "\", which is not supported; use full_attention or sliding_attention");
    else if (window == 0)
      throw badConfig("\"layer_types\" holds \"sliding_attention\", but the model has no window; "
                      "check \"sliding_window\" and \"use_sliding_window\"");
  }
  return windows;
}

} // namespace

DecoderConfig parseDecoderConfig(StringRef text) {
  const ConfigObject json = ConfigObject::parse(text);
  const Family &family = findFamily(json);
  refuseOtherArithmetic(json);

  DecoderConfig config;
  config.hiddenSize = json.requiredSize("hidden_size", maxWidth);
  config.intermediateSize = json.requiredSize("intermediate_size", maxWidth);
  readHeads(json, family, config);
  config.windows = readWindows(json, family);
  config.normEpsilon = json.positiveNumber("rms_norm_eps").value_or(defaultNormEpsilon);
  config.rotaryBase = readRotaryBase(json);
  config.activation = readActivation(json);
  config.hasOutputBias = readBias(json, family, "attention_bias", family.attentionBias);
  config.hasQkvBias = config.hasOutputBias || family.attentionBias == Bias::QkvOnly;
  config.hasMlpBias = readBias(json, family, "mlp_bias", family.mlpBias);
  config.hasQkNorm = family.hasQkNorm;
  config.isFloat16 = json.string(json.has("dtype") ? "dtype" : "torch_dtype") == "float16";
  return config;
}

} // namespace tpo
