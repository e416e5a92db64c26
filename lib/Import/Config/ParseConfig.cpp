// Reads a config as the transformers library does, and names what tpo would compute differently.
#include "Families.h"
#include "QuantizationKeys.h"
#include "RotaryKeys.h"

#include "llvm/ADT/StringSwitch.h"

using llvm::StringRef;

namespace tpo {
namespace {

using Bias = Family::Bias;
using Windows = Family::Windows;

constexpr int64_t maxVocabSize = int64_t{1} << 24;
constexpr int64_t defaultVocabSize = 32000;
constexpr int64_t defaultPositions = 2048;
constexpr int64_t defaultWindowPattern = 6;

/// A family with its own names also answers to the usual name of a size.
StringRef pickKey(const ConfigObject &json, const Family &family, StringRef Family::Keys::*key) {
  return json.pickKey({Family::Keys().*key, family.keys.*key});
}

bool hasGptKeys(const Family &family) {
  return family.checkpoint == CheckpointKind::Gpt2 || family.checkpoint == CheckpointKind::Mpt;
}

void addSizeDefaults(ConfigObject &json, const Family &family) {
  const Family::Sizes &sizes = family.nestedSizes;
  json.addDefaults(concat("{\"", family.keys.layers.str(), "\":", sizes.layers, ",\"",
                          family.keys.hiddenSize.str(), "\":", sizes.hiddenSize, ",\"",
                          family.keys.heads.str(), "\":", sizes.heads, ",\"",
                          family.keys.intermediateSize.str(), "\":", sizes.intermediateSize, '}'));
}

void refuseOtherAttention(const ConfigObject &json, const Family &family) {
  if (json.has("dual_chunk_attention_config"))
    throw unknownFeature(json, "dual_chunk_attention_config", "dual chunk attention");
  if (!json.boolean("is_causal").value_or(true))
    throw unknownFeature(json, "is_causal", "bidirectional attention");
  // Gemma 4 names the tokens that see both ways, and a text has no "vision" ones.
  constexpr StringRef bothWays = "use_bidirectional_attention";
  if (family.modelType == "gemma4" ? json.string(bothWays) == "all"
                                   : json.boolean(bothWays).value_or(false))
    throw unknownFeature(json, bothWays, "bidirectional attention");
}

void refuseStrayExperts(const ConfigObject &json, const Family &family) {
  for (const StringRef key : {"num_experts", "num_local_experts", "n_routed_experts"})
    if (json.integer(key, 0, maxConfigCount).value_or(0) > 0)
      throw badConfig(json.describe(key), ", but a ", family.modelType.str(),
                      " model has no mixture of experts; check \"model_type\"");
}

/// These keys may be on a wrapper or on its language model.
void readPackaging(const ConfigObject &json, ModelSpec &spec) {
  readQuantization(json, spec);
  for (const std::string &name : json.strings("architectures").value_or(std::vector<std::string>()))
    if (StringRef(name).ends_with("Classification") || StringRef(name).ends_with("Answering"))
      spec.otherFeatures.push_back(concat("the head of ", name));
  for (const auto &[key, tower] :
       {std::pair("vision_config", "a vision tower"), std::pair("audio_config", "an audio tower")})
    if (json.has(key)) {
      // Gemma 3 has no config without a tower above 1B, and is used for text as Gemma3ForCausalLM.
      if (spec.family != "gemma3")
        spec.otherFeatures.push_back(concat(tower, " (\"", key, "\")"));
      spec.assumptions.push_back(
          concat("the input is text alone: the config has ", tower, ", which is not counted"));
    }
  if (const auto dtype = json.string(json.has("dtype") ? "dtype" : "torch_dtype"))
    spec.isFloat16 = *dtype == "float16";
  spec.tiesEmbeddings = json.boolean("tie_word_embeddings").value_or(spec.tiesEmbeddings);
}

plan::Activation readActivation(const ConfigObject &json, StringRef key, ModelSpec &spec) {
  using enum plan::Activation;
  if (json.string(key) == "relu2") {
    spec.otherFeatures.push_back(json.describeFeature("squared ReLU", key));
    return Relu;
  }
  const auto activation =
      llvm::StringSwitch<std::optional<plan::Activation>>(json.string(key).value_or("silu"))
          .Cases({"silu", "swish"}, Silu)
          .Case("gelu", Gelu)
          .Cases({"gelu_pytorch_tanh", "gelu_new", "gelu_fast"}, GeluTanh)
          .Case("relu", Relu)
          .Default(std::nullopt);
  if (!activation)
    throw badConfig("unknown activation: ", json.describe(key),
                    "; use silu, gelu, gelu_pytorch_tanh or relu");
  return *activation;
}

bool readBias(const ConfigObject &json, const Family &family, StringRef key, Bias bias) {
  const bool isAskedFor = json.boolean(key).value_or(false);
  if (isAskedFor && bias == Bias::Never)
    throw badConfig(json.describe(key), ", but a ", family.modelType.str(),
                    " model has no such bias; remove the key");
  return bias == Bias::Always || bias == Bias::QkvOnly || isAskedFor;
}

void readHeads(const ConfigObject &json, const Family &family, ModelSpec &spec) {
  spec.heads = json.requiredSize(pickKey(json, family, &Family::Keys::heads), maxConfigWidth);
  // The family reads the widths of latent heads.
  if (llvm::is_contained(family.readers, &readLatentAttention))
    return;
  spec.kvHeads = json.integer(family.keys.kvHeads, 1, maxConfigWidth).value_or(spec.heads);
  if (spec.heads % spec.kvHeads != 0)
    throw badConfig(spec.kvHeads, " KV heads cannot be shared by ", spec.heads,
                    " attention heads; set \"", family.keys.kvHeads.str(), "\" to a divisor of ",
                    spec.heads);

  const std::optional<int64_t> headDim = json.integer(family.keys.headDim, 1, maxConfigWidth);
  if (!headDim && spec.hiddenSize % spec.heads != 0)
    throw badConfig(spec.heads, " attention heads do not divide a hidden size of ", spec.hiddenSize,
                    "; correct one of them, or add \"head_dim\"");
  spec.headDim = headDim.value_or(spec.hiddenSize / spec.heads);
  if (spec.headDim % 2 != 0 && !hasGptKeys(family))
    throw badConfig("heads are ", spec.headDim,
                    " wide, but rotary embedding turns pairs; use an even \"head_dim\"");
  if (spec.heads * spec.headDim > maxConfigWidth)
    throw badConfig(spec.heads, " heads of ", spec.headDim, " are wider than the limit of ",
                    maxConfigWidth, R"(; check "num_attention_heads" and "head_dim")");
}

bool hasWindow(const ConfigObject &json, Windows windows, int64_t layer) {
  const auto isEarly = [&] {
    return layer < json.integer("max_window_layers", 0, maxConfigCount).value_or(0);
  };
  switch (windows) {
  case Windows::Never:
    return false;
  case Windows::All:
    return true;
  case Windows::Later:
    return !isEarly();
  case Windows::Alternate:
    return layer % 2 == 0;
  case Windows::EarlierAlternate:
    return layer % 2 == 0 && isEarly();
  case Windows::Pattern:
    return (layer + 1) % json.integer("sliding_window_pattern", 1, maxConfigCount)
                             .value_or(defaultWindowPattern) !=
           0;
  }
  llvm_unreachable("unknown rule for windows");
}

void readLayers(const ConfigObject &json, const Family &family, ModelSpec &spec) {
  std::vector<LayerSpec> &layers = spec.layers;
  layers.resize(json.requiredSize(pickKey(json, family, &Family::Keys::layers), maxConfigLayers));
  if (family.hasOwnLayers)
    return;
  const bool isEnabled =
      family.windows != Windows::Never &&
      (!family.hasWindowSwitch || json.boolean("use_sliding_window").value_or(false));
  const int64_t window =
      isEnabled ? json.integer("sliding_window", 1, maxConfigCount).value_or(0) : 0;

  const std::optional<std::vector<std::string>> types = readLayerList(json, "layer_types", spec);
  if (!types) {
    for (int64_t index = 0; index < std::ssize(layers); ++index)
      layers[index].window = hasWindow(json, family.windows, index) ? window : 0;
    return;
  }

  for (auto [type, layer] : llvm::zip(*types, layers)) {
    if (type == "full_attention")
      continue;
    if (type != "sliding_attention")
      throw unknownLayerType(type, "sliding_attention");
    if (window == 0)
      throw badConfig("\"layer_types\" holds \"sliding_attention\", but the model has no window; "
                      "check \"sliding_window\" and \"use_sliding_window\"");
    layer.window = window;
  }
}

/// As in PyTorch, a negative one counts from the end. No token has one outside the vocabulary.
std::optional<int64_t> readPaddingId(const ConfigObject &json, int64_t vocabSize) {
  if (!json.has("pad_token_id"))
    return std::nullopt;
  const int64_t id = *json.integer("pad_token_id", -maxVocabSize, maxVocabSize);
  if (id < -vocabSize || id >= vocabSize)
    return std::nullopt;
  return id < 0 ? id + vocabSize : id;
}

ModelSpec readLanguageModel(const ConfigObject &json, const Family &family) {
  refuseOtherAttention(json, family);
  ModelSpec spec;
  spec.family = family.modelType;
  spec.checkpoint = family.checkpoint;
  spec.hiddenSize =
      json.requiredSize(pickKey(json, family, &Family::Keys::hiddenSize), maxConfigWidth);
  if (!hasGptKeys(family))
    spec.intermediateSize = json.requiredSize(family.keys.intermediateSize, maxConfigWidth);
  readHeads(json, family, spec);
  readLayers(json, family, spec);
  spec.vocabSize = json.integer(family.keys.vocabSize, 1, maxVocabSize).value_or(defaultVocabSize);
  spec.maxPositions =
      json.integer(pickKey(json, family, &Family::Keys::positions), 1, maxConfigCount)
          .value_or(defaultPositions);
  if (!hasGptKeys(family)) {
    spec.rotary = readRotary(json, spec);
    spec.paddingId = readPaddingId(json, spec.vocabSize);
  }
  spec.normEpsilon = json.positiveNumber(family.keys.epsilon).value_or(spec.normEpsilon);
  spec.activation = readActivation(json, family.keys.activation, spec);
  spec.hasQkvBias = readBias(json, family, family.keys.attentionBias, family.attentionBias);
  spec.hasOutputBias = spec.hasQkvBias && family.attentionBias != Bias::QkvOnly &&
                       family.attentionBias != Bias::QkvIfConfigured;
  spec.hasMlpBias = readBias(json, family, "mlp_bias", family.mlpBias);
  for (const auto &[flag, value] : family.traits)
    if (flag != nullptr)
      spec.*flag = value;
  if (!family.unsupported.empty())
    spec.otherFeatures.push_back(family.unsupported.str());
  spec.predictionLayers = json.integer(json.pickKey({"mtp_num_hidden_layers", "num_mtp_modules",
                                                     "num_nextn_predict_layers"}),
                                       0, maxConfigLayers)
                              .value_or(0);
  spec.dropout = {.embedding = json.probability(json.pickKey({"emb_pdrop", "embd_pdrop"})),
                  .attention = json.probability("attention_dropout"),
                  .residual = json.probability("resid_pdrop")};
  readPackaging(json, spec);

  for (const Family::Reader read : family.readers)
    if (read != nullptr)
      read(json, spec);
  // A family with readers knows what its keys for experts mean.
  if (family.readers.front() == nullptr)
    refuseStrayExperts(json, family);
  return spec;
}

/// A slip in one of these keys gives another model, and no error.
void noteDefaultSizes(const ConfigObject &written, const Family &family, ModelSpec &spec) {
  const auto note = [&](StringRef key, int64_t value) {
    if (!written.has(key))
      spec.assumptions.push_back(
          concat('"', key.str(), "\" is ", value, ", the default, as the config lacks it"));
  };
  note(family.keys.vocabSize, spec.vocabSize);
  if (!hasGptKeys(family) && !spec.latent)
    note(family.keys.kvHeads, spec.kvHeads);
}

} // namespace

std::optional<std::vector<std::string>> readLayerList(const ConfigObject &json, StringRef key,
                                                      const ModelSpec &spec) {
  std::optional<std::vector<std::string>> list = json.strings(key);
  if (list && list->size() < spec.layers.size())
    throw badConfig('"', key.str(), "\" covers ", list->size(), " of ", spec.layers.size(),
                    " layers; give one entry for each");
  return list;
}

Error unknownLayerType(StringRef type, StringRef other) {
  return badConfig(R"("layer_types" holds ")", type.str(),
                   "\", which is not supported; use full_attention or ", other.str());
}

ModelSpec parseModelSpec(std::string_view text) {
  ConfigObject outer = ConfigObject::parse(text);
  std::optional<ConfigObject> nested = outer.child("text_config");
  if (!nested) {
    const Family &family = findFamily(outer, std::nullopt);
    const ConfigObject written = outer;
    outer.addDefaults(family.defaults);
    ModelSpec spec = readLanguageModel(outer, family);
    noteDefaultSizes(written, family, spec);
    return spec;
  }

  const std::optional<std::string> outerType = outer.string("model_type");
  const Family &family = findFamily(*nested, outerType == "llava" ? "llama" : outerType);
  const bool isTiedInside = nested->boolean("tie_word_embeddings").value_or(false);
  addSizeDefaults(*nested, family);
  nested->addDefaults(family.defaults);
  ModelSpec spec = readLanguageModel(*nested, family);
  readPackaging(outer, spec);
  spec.tiesEmbeddings |= isTiedInside;
  // Gemma3ForConditionalGeneration has a head of its own, which never reads the cap.
  if (spec.family == "gemma3")
    spec.logitSoftCap = 0;
  return spec;
}

} // namespace tpo
