// What sets one family of models apart from the others.
#pragma once

#include "ConfigObject.h"
#include "tpo/Import/ModelSpec.h"

namespace tpo {

struct Family {
  enum class Bias : uint8_t { Never, IfConfigured, QkvOnly, Always };
  /// Which layers have a window, where `layer_types` does not say.
  enum class Windows : uint8_t { Never, All, Later, Alternate, EarlierAlternate, Pattern };

  /// The names of the keys that GPT-2 and MPT call something else.
  struct Keys {
    llvm::StringRef layers = "num_hidden_layers";
    llvm::StringRef hiddenSize = "hidden_size";
    llvm::StringRef heads = "num_attention_heads";
    llvm::StringRef positions = "max_position_embeddings";
    llvm::StringRef epsilon = "rms_norm_eps";
    llvm::StringRef activation = "hidden_act";
  };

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
  bool hasQkNorm = false;
  /// Runs last, for what no other family has.
  void (*readOwnKeys)(const ConfigObject &json, ModelSpec &spec) = nullptr;
};

/// `fallbackType` stands in for an absent `model_type`. Throws `Error` on an unknown family.
const Family &findFamily(const ConfigObject &json, std::optional<std::string> fallbackType);

// The `readOwnKeys` of each family.
void readDeepSeekV2Keys(const ConfigObject &json, ModelSpec &spec);
void readDeepSeekV3Keys(const ConfigObject &json, ModelSpec &spec);
void readGemmaKeys(const ConfigObject &json, ModelSpec &spec);
void readGemma2Keys(const ConfigObject &json, ModelSpec &spec);
void readGemma3Keys(const ConfigObject &json, ModelSpec &spec);
void readGpt2Keys(const ConfigObject &json, ModelSpec &spec);
void readGptOssKeys(const ConfigObject &json, ModelSpec &spec);
void readMixtralKeys(const ConfigObject &json, ModelSpec &spec);
void readMptKeys(const ConfigObject &json, ModelSpec &spec);
void readPhiKeys(const ConfigObject &json, ModelSpec &spec);
void readPhiMoeKeys(const ConfigObject &json, ModelSpec &spec);
void readQwen2MoeKeys(const ConfigObject &json, ModelSpec &spec);
void readQwen3MoeKeys(const ConfigObject &json, ModelSpec &spec);

} // namespace tpo
