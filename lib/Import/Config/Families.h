// What sets one family of models apart from the others.
#pragma once

#include "ConfigObject.h"
#include "tpo/Import/ModelSpec.h"

#include <array>

namespace tpo {

struct Family {
  enum class Bias : uint8_t { Never, IfConfigured, QkvOnly, QkvIfConfigured, Always };
  /// Which layers have a window, where `layer_types` does not say.
  enum class Windows : uint8_t { Never, All, Later, Alternate, EarlierAlternate, Pattern };

  /// The names of the keys that some families call something else.
  struct Keys {
    llvm::StringRef layers = "num_hidden_layers";
    llvm::StringRef hiddenSize = "hidden_size";
    llvm::StringRef heads = "num_attention_heads";
    llvm::StringRef positions = "max_position_embeddings";
    llvm::StringRef epsilon = "rms_norm_eps";
    llvm::StringRef activation = "hidden_act";
    llvm::StringRef intermediateSize = "intermediate_size";
    llvm::StringRef kvHeads = "num_key_value_heads";
    llvm::StringRef headDim = "head_dim";
    llvm::StringRef vocabSize = "vocab_size";
    llvm::StringRef attentionBias = "attention_bias";
  };

  /// A flag of the spec that every model of the family has at this value.
  struct Trait {
    bool ModelSpec::*flag = nullptr;
    bool value = true;
  };

  using Reader = void (*)(const ConfigObject &json, ModelSpec &spec);

  struct Sizes {
    int64_t layers = 0;
    int64_t hiddenSize = 0;
    int64_t intermediateSize = 0;
    int64_t heads = 0;
  };

  /// Also how the names of its classes start, case and underscores apart.
  llvm::StringRef modelType;
  /// The defaults that only a `text_config` may rely on, which is saved without them.
  Sizes nestedSizes;
  /// A JSON object with the other defaults of transformers, where they are not Llama's.
  llvm::StringRef defaults = "{}";
  Keys keys;
  CheckpointKind checkpoint = CheckpointKind::Llama;
  Bias attentionBias = Bias::Never;
  Bias mlpBias = Bias::Never;
  Windows windows = Windows::Never;
  /// Whether windows need `use_sliding_window`.
  bool hasWindowSwitch = false;
  /// Whether its readers make the layers, whose `layer_types` have names of its own.
  bool hasOwnLayers = false;
  std::array<Trait, 4> traits;
  /// What the runtime lacks to run any of its models, where no field of the spec shows that.
  llvm::StringRef unsupported;
  /// They run last and in order, for the keys that few families have.
  std::array<Reader, 4> readers{};
};

/// `fallbackType` stands in for an absent `model_type`. Throws `Error` on an unknown family.
const Family &findFamily(const ConfigObject &json, std::optional<std::string> fallbackType);

/// Throws `Error` if `key` is a list with fewer entries than the spec has layers.
std::optional<std::vector<std::string>> readLayerList(const ConfigObject &json, llvm::StringRef key,
                                                      const ModelSpec &spec);

/// For an entry of `layer_types` that is neither full attention nor the family's `other` type.
Error unknownLayerType(llvm::StringRef type, llvm::StringRef other);

// Readers of a mixture of experts.
void readDeepSeekExperts(const ConfigObject &json, ModelSpec &spec);
void readGemma4Experts(const ConfigObject &json, ModelSpec &spec);
void readGptOssExperts(const ConfigObject &json, ModelSpec &spec);
void readLlama4Experts(const ConfigObject &json, ModelSpec &spec);
void readMixtralExperts(const ConfigObject &json, ModelSpec &spec);
void readMixtralRouter(const ConfigObject &json, ModelSpec &spec);
void readNemotronExperts(const ConfigObject &json, ModelSpec &spec);
void readQwenExperts(const ConfigObject &json, ModelSpec &spec);
void readQwenRouter(const ConfigObject &json, ModelSpec &spec);
void readQwenSharedExpert(const ConfigObject &json, ModelSpec &spec);

// Readers of what takes plain attention's place.
void readChunkedAttention(const ConfigObject &json, ModelSpec &spec);
void readGatedDeltaNet(const ConfigObject &json, ModelSpec &spec);
void readIndexer(const ConfigObject &json, ModelSpec &spec);
void readLatentAttention(const ConfigObject &json, ModelSpec &spec);
void readMambaHybrid(const ConfigObject &json, ModelSpec &spec);

// Readers of one family's other keys.
void readDeepSeekV3Keys(const ConfigObject &json, ModelSpec &spec);
void readGemmaKeys(const ConfigObject &json, ModelSpec &spec);
void readGemma2Keys(const ConfigObject &json, ModelSpec &spec);
void readGemma3Keys(const ConfigObject &json, ModelSpec &spec);
void readGemma4Keys(const ConfigObject &json, ModelSpec &spec);
void readGlmMoeKeys(const ConfigObject &json, ModelSpec &spec);
void readGpt2Keys(const ConfigObject &json, ModelSpec &spec);
void readGraniteKeys(const ConfigObject &json, ModelSpec &spec);
void readMptKeys(const ConfigObject &json, ModelSpec &spec);
void readOlmo3Keys(const ConfigObject &json, ModelSpec &spec);
void readPhiKeys(const ConfigObject &json, ModelSpec &spec);
void readPhiMoeKeys(const ConfigObject &json, ModelSpec &spec);
void readQwen2MoeKeys(const ConfigObject &json, ModelSpec &spec);
void readSeedOssKeys(const ConfigObject &json, ModelSpec &spec);
void readSmolLm3Keys(const ConfigObject &json, ModelSpec &spec);

} // namespace tpo
