// The keys of latent, sparse, chunked and linear attention, and of state-space layers.
#include "Families.h"
#include "RotaryKeys.h"

#include "llvm/ADT/StringSwitch.h"

using llvm::StringRef;

namespace tpo {
namespace {

/// No head, and no count of heads, comes near this, and their product is within `maxConfigWidth`.
constexpr int64_t maxHeadSize = 1024;

int64_t readHeadSize(const ConfigObject &json, StringRef key, int64_t usual) {
  return json.integer(key, 1, maxHeadSize).value_or(usual);
}

void requireSharedKeys(const RecurrentSpec &mixer, StringRef key) {
  if (mixer.valueHeads % mixer.keyHeads != 0)
    throw badConfig(mixer.keyHeads, " key heads cannot be shared by ", mixer.valueHeads,
                    " value heads; set \"", key.str(), "\" to a divisor of ", mixer.valueHeads);
}

/// A name in `layers_block_type`, or a letter of `hybrid_override_pattern`.
LayerSpec readBlock(StringRef name, StringRef key) {
  const auto layer = llvm::StringSwitch<std::optional<LayerSpec>>(name)
                         .Cases({"M", "mamba", "linear_attention"},
                                LayerSpec{.mixer = Mixer::Recurrent, .hasMlp = false})
                         .Cases({"*", "attention", "full_attention"}, LayerSpec{.hasMlp = false})
                         .Cases({"-", "mlp"}, LayerSpec{.mixer = Mixer::None})
                         .Cases({"E", "moe"}, LayerSpec{.hasExperts = true, .mixer = Mixer::None})
                         .Default(std::nullopt);
  if (!layer)
    throw badConfig('"', key.str(),
                    "\" holds a layer that is not Mamba (M), attention (*), an MLP (-) "
                    "or experts (E); check it against the model's own config.json");
  return *layer;
}

/// Marks the layers that `layer_types` calls `type`, or without that key those that `byDefault`
/// picks.
void markLayers(const ConfigObject &json, ModelSpec &spec, StringRef type,
                llvm::function_ref<bool(int64_t)> byDefault,
                llvm::function_ref<void(LayerSpec &)> mark) {
  const auto types = readLayerList(json, "layer_types", spec);
  for (int64_t index = 0; index < std::ssize(spec.layers); ++index) {
    if (types ? (*types)[index] == type : byDefault(index))
      mark(spec.layers[index]);
    else if (types && (*types)[index] != "full_attention")
      throw unknownLayerType((*types)[index], type);
  }
}

} // namespace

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

void readIndexer(const ConfigObject &json, ModelSpec &spec) {
  // The indexer's queries come from the latent ones.
  spec.latent->queryRank = json.requiredSize("q_lora_rank", maxConfigWidth);
  spec.indexer = {json.requiredSize("index_n_heads", maxHeadSize),
                  readHeadSize(json, "index_head_dim", 128),
                  json.integer("index_topk", 1, maxConfigCount).value_or(2048)};
  const auto types = readLayerList(json, "indexer_types", spec);
  const int64_t step = json.integer("index_topk_freq", 1, maxConfigCount).value_or(1);
  const int64_t offset = json.integer("index_skip_topk_offset", 0, maxConfigCount).value_or(2);
  for (int64_t index = 0; index < std::ssize(spec.layers); ++index)
    spec.layers[index].sharesIndexer =
        types ? (*types)[index] == "shared" : std::max<int64_t>(index - offset + 1, 0) % step != 0;
}

void readChunkedAttention(const ConfigObject &json, ModelSpec &spec) {
  const int64_t chunk = json.integer("attention_chunk_size", 1, maxConfigCount).value_or(0);
  const std::vector<bool> rotates = readRotatingLayers(json, spec);
  markLayers(
      json, spec, "chunked_attention", [&](int64_t index) { return rotates[index]; },
      [&](LayerSpec &layer) { layer = {.window = chunk, .isChunked = chunk > 0}; });
}

void readGatedDeltaNet(const ConfigObject &json, ModelSpec &spec) {
  spec.recurrent = {.kind = RecurrentSpec::Kind::GatedDeltaNet,
                    .keyHeads = readHeadSize(json, "linear_num_key_heads", 16),
                    .valueHeads = readHeadSize(json, "linear_num_value_heads", 32),
                    .keyDim = readHeadSize(json, "linear_key_head_dim", 128),
                    .valueDim = readHeadSize(json, "linear_value_head_dim", 128),
                    .convolutionTokens = readHeadSize(json, "linear_conv_kernel_dim", 4)};
  requireSharedKeys(*spec.recurrent, "linear_num_key_heads");
  const int64_t step = json.integer("full_attention_interval", 1, maxConfigCount).value_or(4);
  markLayers(
      json, spec, "linear_attention", [&](int64_t index) { return (index + 1) % step != 0; },
      [](LayerSpec &layer) { layer.mixer = Mixer::Recurrent; });
}

void readMambaHybrid(const ConfigObject &json, ModelSpec &spec) {
  const StringRef groupsKey = json.pickKey({"mamba_n_groups", "n_groups"});
  spec.recurrent = {
      .kind = RecurrentSpec::Kind::Mamba2,
      .keyHeads = readHeadSize(json, groupsKey, 8),
      .valueHeads = readHeadSize(json, "mamba_num_heads", 128),
      .keyDim = readHeadSize(json, "ssm_state_size", 128),
      .valueDim = readHeadSize(json, "mamba_head_dim", 64),
      .convolutionTokens = readHeadSize(json, json.pickKey({"mamba_d_conv", "conv_kernel"}), 4),
      .hasConvolutionBias =
          json.boolean(json.pickKey({"mamba_conv_bias", "use_conv_bias"})).value_or(true),
      .hasBias = json.boolean("use_bias").value_or(false)};
  requireSharedKeys(*spec.recurrent, groupsKey);
  spec.positions = PositionKind::None;

  // As in transformers, this list sets the depth.
  StringRef key = json.pickKey({"layer_types", "layers_block_type"});
  std::vector<std::string> names = json.strings(key).value_or(std::vector<std::string>());
  if (names.empty()) {
    key = "hybrid_override_pattern";
    for (const char letter : json.string(key).value_or(""))
      names.emplace_back(1, letter);
  }
  if (names.empty() || std::ssize(names) > maxConfigLayers)
    throw badConfig('"', key.str(), "\" gives ", names.size(), " layers; give 1 to ",
                    maxConfigLayers, ", from the model's own config.json");
  spec.layers.clear();
  for (const std::string &name : names)
    spec.layers.push_back(readBlock(name, key));
}

} // namespace tpo
