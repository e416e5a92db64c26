// Everything that decides a language model's arithmetic and size.
#pragma once

#include "plan/Rotary.h"
#include "plan/Step.h"

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tpo {

/// What mixes a layer's tokens.
enum class Mixer : uint8_t { Attention, Recurrent, None };

struct LayerSpec {
  /// The most tokens that one token sees; 0 for its whole sequence.
  int64_t window = 0;
  /// Whether `ModelSpec::experts` takes the place of the dense MLP.
  bool hasExperts = false;
  Mixer mixer = Mixer::Attention;
  /// Whether an MLP, dense or of experts, follows the mixer.
  bool hasMlp = true;
  /// The window does not slide: the sequence is cut into chunks of that size.
  bool isChunked = false;
  /// Under `ModelSpec::indexer`, it attends to the tokens that an earlier layer chose.
  bool sharesIndexer = false;

  auto operator<=>(const LayerSpec &) const = default;
};

struct RotarySpec {
  double base = 10000;
  plan::RotaryScaling scaling;
  /// How many of a head's first elements turn; 0 for all.
  int64_t dim = 0;
};

/// Multi-head latent attention. Queries and keys are `ModelSpec::headDim` wide.
struct LatentSpec {
  /// 0 where queries come straight from the hidden state.
  int64_t queryRank = 0;
  int64_t kvRank = 0;
  /// The part of a query or key that is rotated. All heads share that part of the key.
  int64_t rotaryDim = 0;
  int64_t valueDim = 0;
};

/// Sparse attention: a small attention over all earlier tokens picks those that the real one sees.
struct IndexerSpec {
  int64_t heads = 0;
  int64_t headDim = 0;
  int64_t chosenTokens = 0;
};

/// Linear attention or a state-space layer. Each value head keeps a state of `keyDim` x `valueDim`
/// in the place of a KV cache. Mamba's groups are the key heads, and its B and C the keys and
/// queries.
struct RecurrentSpec {
  enum class Kind : uint8_t { GatedDeltaNet, Mamba2 };

  Kind kind = Kind::GatedDeltaNet;
  int64_t keyHeads = 0;
  int64_t valueHeads = 0;
  int64_t keyDim = 0;
  int64_t valueDim = 0;
  /// Tokens that the convolution over queries, keys and values sees.
  int64_t convolutionTokens = 0;
  bool hasConvolutionBias = false;
  bool hasBias = false;

  [[nodiscard]] int64_t valueWidth() const { return valueHeads * valueDim; }
  [[nodiscard]] int64_t convolvedWidth() const { return (2 * keyHeads * keyDim) + valueWidth(); }
  /// With the output's gate, and each head's decay and, in the delta rule, its step size.
  [[nodiscard]] int64_t projectedWidth() const {
    return convolvedWidth() + valueWidth() + ((kind == Kind::GatedDeltaNet ? 2 : 1) * valueHeads);
  }
};

/// A layer's keys and values.
struct KvSpec {
  int64_t heads = 0;
  int64_t headDim = 0;
  /// One projection gives both.
  bool keysAreValues = false;
};

/// A softmax over all experts, of which a token takes the likeliest.
struct RouterSpec {
  /// A token's weights are divided by their sum.
  bool normalizes = false;
  /// What the balancing loss is multiplied by, if training has one.
  std::optional<double> balanceCoefficient;
  /// Noise on its input, which matters only in training.
  double jitter = 0;
};

struct ExpertsSpec {
  int64_t count = 0;
  int64_t perToken = 0;
  /// Of one expert.
  int64_t intermediateSize = 0;
  /// The width of the MLP that every token passes besides its experts; 0 if there is none.
  int64_t sharedSize = 0;
  /// The experts form `groups` equal groups, of which a token reaches at most `groupsPerToken`.
  int64_t groups = 1;
  int64_t groupsPerToken = 1;
  bool hasBias = false;
  bool hasRouterBias = false;
  /// Whether a learned gate scales the shared MLP.
  bool hasSharedGate = false;
  /// Unless 0, tokens are projected to this width before they go to their experts.
  int64_t latentSize = 0;
  /// The router, the experts' input, their result and the shared MLP's result each have a norm.
  bool hasOwnNorms = false;
  /// Empty for a family whose experts do not run.
  std::optional<RouterSpec> router;
};

enum class WeightFormat : uint8_t { Bf16, Fp8, Int8, Mxfp4, Nvfp4, Int4 };
constexpr std::array weightFormatNames{"bf16", "fp8", "int8", "mxfp4", "nvfp4", "int4"};

inline const char *toString(WeightFormat format) {
  return weightFormatNames[static_cast<int>(format)];
}

/// How a checkpoint stores its linear layers. Routers, norms and both ends stay in 16 bits.
struct QuantizationSpec {
  /// Empty for a method that tpo does not know.
  std::optional<WeightFormat> format = WeightFormat::Bf16;
  bool coversAttention = true;
  /// The user named the format, so nothing else casts doubt on it.
  bool isGiven = false;

  /// With the scales and zero points.
  [[nodiscard]] double bytesPerWeight() const;
};

/// Probabilities, which matter only in training.
struct DropoutSpec {
  double embedding = 0;
  double attention = 0;
  double residual = 0;
};

enum class PositionKind : uint8_t { Rotary, Learned, Alibi, None };

/// Whose names and arrangement of tensors a checkpoint has.
enum class CheckpointKind : uint8_t { Llama, Phi, Phi3, Gpt2, Mpt };

struct ModelSpec {
  std::string name;
  /// The `model_type` of the language model.
  std::string family;
  CheckpointKind checkpoint = CheckpointKind::Llama;
  bool isFloat16 = false;
  QuantizationSpec quantization;

  std::vector<LayerSpec> layers;
  int64_t hiddenSize = 0;
  int64_t vocabSize = 0;
  /// The embedding's lookup gives this row no gradient.
  std::optional<int64_t> paddingId;
  bool tiesEmbeddings = false;
  bool hasHeadBias = false;
  double embeddingScale = 1;
  /// Gemma rounds that scale to the model's type before it multiplies.
  bool roundsEmbeddingScale = false;
  /// Multiplies the results of attention and of the MLP before they join the residual.
  double branchScale = 1;
  double logitScale = 1;
  /// 0 for none.
  double logitSoftCap = 0;
  /// Extra layers that predict later tokens in training. No count includes them.
  int64_t predictionLayers = 0;
  DropoutSpec dropout;

  PositionKind positions = PositionKind::Rotary;
  /// The rows of a learned table; otherwise the longest sequence that the model was made for.
  int64_t maxPositions = 0;
  RotarySpec rotary;
  /// For layers with a window, where it differs from `rotary`.
  std::optional<RotarySpec> windowRotary;

  /// LayerNorm rather than RMSNorm.
  bool isLayerNorm = false;
  bool hasNormWeight = true;
  bool hasNormBias = false;
  /// Whether a norm multiplies by one plus its weight.
  bool hasNormOffset = false;
  /// Whether the inputs of attention and of the MLP are normalised, and whether their results are.
  bool hasInputNorms = true;
  bool hasOutputNorms = false;
  /// Whether attention and the MLP read one norm, side by side.
  bool hasParallelMlp = false;
  double normEpsilon = 1e-6;

  int64_t heads = 0;
  int64_t kvHeads = 0;
  int64_t headDim = 0;
  /// For layers with no window, where they differ from `kvHeads` and `headDim`.
  std::optional<KvSpec> globalKv;
  std::optional<LatentSpec> latent;
  std::optional<IndexerSpec> indexer;
  std::optional<RecurrentSpec> recurrent;
  bool hasQkvBias = false;
  bool hasOutputBias = false;
  /// Queries and keys are normalised head by head, or with all their heads together.
  bool hasQkNorm = false;
  bool hasWideQkNorm = false;
  /// A projection as wide as the queries gates attention's result.
  bool hasOutputGate = false;
  bool hasSinks = false;
  /// What scores are multiplied by, where that is not 1 / sqrt(headDim).
  std::optional<double> scoreScale;
  /// 0 for none.
  double scoreSoftCap = 0;

  /// Of the dense MLP: one branch, if it is gated.
  int64_t intermediateSize = 0;
  plan::Activation activation = plan::Activation::Silu;
  bool isGated = true;
  bool hasMlpBias = false;
  std::optional<ExpertsSpec> experts;

  /// What else the config asks for that the runtime lacks, as in "quantization (...)". The fields
  /// above describe the language model without it.
  std::vector<std::string> otherFeatures;
  /// Where the config is silent and the model's size rests on a default, or where it holds more
  /// than the language model. Each is a clause.
  std::vector<std::string> assumptions;

  [[nodiscard]] KvSpec kvOf(const LayerSpec &layer) const {
    return layer.window == 0 && globalKv ? *globalKv : KvSpec{kvHeads, headDim};
  }
};

/// `model` is a config.json, a folder that holds one, or a built-in name. Throws `Error`.
ModelSpec loadModelSpec(std::string_view model);

/// Reads the text of a config.json, and leaves the name empty. Throws `Error`.
ModelSpec parseModelSpec(std::string_view text);

std::vector<std::string> listBuiltinModels();

/// How `listUnsupportedFeatures` names experts that have no `ExpertsSpec::router`.
constexpr const char *otherExpertsFeature = "this family's mixture of experts (MoE)";

/// What keeps the runtime from running the model, as in "latent attention (MLA)". Dropout is not
/// listed, since inference has none.
std::vector<std::string> listUnsupportedFeatures(const ModelSpec &spec);

/// Those of them that change a layer's weights and have no ops, so that no graph can hold them.
std::vector<std::string> listFeaturesWithoutOps(const ModelSpec &spec);

/// With plain attention and a whole MLP in each layer, in the place of those features.
ModelSpec dropFeaturesWithoutOps(ModelSpec spec);

/// The nearest model that the runtime can run. Experts become one MLP with the arithmetic that a
/// token meets, latent attention becomes multi-query attention, and the other features are dropped.
ModelSpec makeStandIn(ModelSpec spec);

struct LayerParameters {
  /// Or the recurrent mixer.
  int64_t attention = 0;
  /// The dense MLP, or the shared one.
  int64_t mlp = 0;
  int64_t router = 0;
  /// All routed experts.
  int64_t experts = 0;
  int64_t norms = 0;

  [[nodiscard]] int64_t total() const { return attention + mlp + router + experts + norms; }
};

struct EndParameters {
  int64_t embedding = 0;
  int64_t positions = 0;
  int64_t finalNorm = 0;
  /// Less its weight, where that is the embedding.
  int64_t head = 0;

  [[nodiscard]] int64_t total() const { return embedding + positions + finalNorm + head; }
};

LayerParameters countLayerParameters(const ModelSpec &spec, const LayerSpec &layer);
EndParameters countEndParameters(const ModelSpec &spec);
/// Of the language model alone, with a tied embedding counted once.
int64_t countParameters(const ModelSpec &spec);
/// The same, less the experts that a token does not reach.
int64_t countActiveParameters(const ModelSpec &spec);

} // namespace tpo
