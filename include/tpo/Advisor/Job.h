// What a user asks about: a model on a cluster, and the recipe by which it runs.
#pragma once

#include "tpo/Advisor/Stack.h"
#include "tpo/Import/ModelSpec.h"
#include "tpo/Simulator/Cluster.h"
#include "tpo/Transforms/RecomputeKind.h"

#include <array>
#include <optional>

namespace tpo::advisor {

enum class Mode { Train, Prefill, Decode };
/// What the data-parallel ranks divide: nothing, the optimizer's state, or that and the weights.
enum class Sharding { None, Zero1, Fsdp };
enum class Precision { Bf16, Fp16, Fp8, Fp4 };
/// How TP collectives are hidden.
enum class Overlap { Off, Userbuffers, AsyncTp, Tpo };
/// How context-parallel ranks see each other's tokens.
enum class ContextExchange { Ring, AllToAll };
enum class Packing { Packed, Padded };

constexpr std::array overlapMethods{Overlap::Userbuffers, Overlap::AsyncTp, Overlap::Tpo};

/// No larger TP size is proposed.
constexpr int64_t mostUsefulTp = 16;

/// Names as flags and JSON spell them, in the order of the enumerators.
constexpr std::array modeNames{"train", "prefill", "decode"};
constexpr std::array shardingNames{"none", "zero1", "fsdp"};
constexpr std::array precisionNames{"bf16", "fp16", "fp8", "fp4"};
constexpr std::array overlapNames{"off", "userbuffers", "async-tp", "tpo"};
constexpr std::array contextExchangeNames{"ring", "all-to-all"};
constexpr std::array packingNames{"packed", "padded"};

inline const char *toString(Mode mode) { return modeNames[static_cast<int>(mode)]; }
inline const char *toString(Sharding kind) { return shardingNames[static_cast<int>(kind)]; }
inline const char *toString(Recompute kind) { return recomputeNames[static_cast<int>(kind)]; }
inline const char *toString(Precision kind) { return precisionNames[static_cast<int>(kind)]; }
inline const char *toString(Fp8Recipe kind) { return fp8RecipeNames[static_cast<int>(kind)]; }
inline const char *toString(Overlap method) { return overlapNames[static_cast<int>(method)]; }

/// The model's weights are frozen, and a pair of thin matrices is trained beside each linear.
struct Lora {
  int64_t rank = 0;
  bool adaptsAttention = true;
  /// The dense, shared and routed MLPs.
  bool adaptsMlp = true;

  bool operator==(const Lora &) const = default;
};

/// What selective recompute runs again, as Megatron's `--recompute-modules` lists it.
struct RecomputedModules {
  bool coreAttention = true;
  bool norms = false;
  bool latentUpProjections = false;
  bool denseMlp = false;
  bool expertActivation = false;
  bool sharedExperts = false;
  /// The router, the experts and their traffic.
  bool expertLayer = false;

  bool operator==(const RecomputedModules &) const = default;
};

/// Megatron's name for each.
constexpr std::pair<const char *, bool RecomputedModules::*> recomputedModuleNames[] = {
    {"core_attn", &RecomputedModules::coreAttention},
    {"layernorm", &RecomputedModules::norms},
    {"mla_up_proj", &RecomputedModules::latentUpProjections},
    {"mlp", &RecomputedModules::denseMlp},
    {"moe_act", &RecomputedModules::expertActivation},
    {"shared_experts", &RecomputedModules::sharedExperts},
    {"moe", &RecomputedModules::expertLayer}};

/// Whose inputs wait for the backward in the CPU's memory, as Megatron's `--offload-modules` lists
/// it.
struct OffloadedModules {
  bool attentionNorm = false;
  bool attentionInput = false;
  bool coreAttention = false;
  bool attentionOutput = false;
  bool mlpNorm = false;
  bool expertInput = false;
  bool expertActivation = false;

  bool operator==(const OffloadedModules &) const = default;
};

constexpr std::pair<const char *, bool OffloadedModules::*> offloadedModuleNames[] = {
    {"attn_norm", &OffloadedModules::attentionNorm},
    {"qkv_linear", &OffloadedModules::attentionInput},
    {"core_attn", &OffloadedModules::coreAttention},
    {"attn_proj", &OffloadedModules::attentionOutput},
    {"mlp_norm", &OffloadedModules::mlpNorm},
    {"expert_fc1", &OffloadedModules::expertInput},
    {"moe_act", &OffloadedModules::expertActivation}};

/// "core_attn,layernorm"
std::string listModules(const RecomputedModules &modules);
std::string listOffloaded(const OffloadedModules &modules, const char *separator = ",");

/// The settings that a user can change without changing the model or the machines.
///
/// Ranks are numbered as in Megatron: TP fastest, then CP, DP and PP. Experts divide each stage's
/// ranks anew: their own TP fastest, then EP.
struct Recipe {
  int64_t tp = 1;
  int64_t pp = 1;
  /// Chunks of layers on each pipeline stage. More than one interleaves them.
  int64_t vpp = 1;
  int64_t cp = 1;
  int64_t ep = 1;
  /// TP inside each expert. If empty, `tp` where `ep` leaves room for that, and otherwise 1.
  std::optional<int64_t> expertTp;
  /// If empty, these stages take their share of the layers, and are the first to take one fewer.
  std::optional<int64_t> firstStageLayers;
  std::optional<int64_t> lastStageLayers;
  /// Whether the embedding, or the loss, takes a layer's place when the layers are dealt out.
  bool countsEmbeddingAsLayer = false;
  bool countsLossAsLayer = false;
  /// Unless empty, the layers of all `pp` x `vpp` chunks, in the order that a micro-batch passes
  /// them. A chunk may have none. The four settings above then do not count.
  std::vector<int64_t> chunkLayers;
  /// Micro-batches that pass an interleaved chunk before the next one starts. If empty, `pp`.
  std::optional<int64_t> microBatchGroup;

  /// In sequences.
  int64_t microBatch = 1;
  int64_t globalBatch = 1;

  Sharding sharding = Sharding::Zero1;
  Recompute recompute = Recompute::None;
  RecomputedModules recomputedModules;
  /// Full recompute covers only so many layers of each chunk, as Megatron's block method does.
  std::optional<int64_t> recomputedLayers;
  OffloadedModules offloadedModules;
  /// So many layers of each chunk keep all their activations in the CPU's memory.
  int64_t offloadedLayers = 0;
  Precision precision = Precision::Bf16;
  Fp8Recipe fp8Recipe = Fp8Recipe::Delayed;
  /// In FP8 or FP4, whether weights are kept and gathered in it. Otherwise that copy is an extra
  /// one.
  bool hasFp8Parameters = true;
  /// Gradients are accumulated and reduced in f32, or else in 16 bits.
  bool hasF32Gradients = true;
  /// Adam's two moments are kept in f32, or else in 16 bits.
  bool hasF32Moments = true;
  /// The share of the optimizer's state, and of its update, that moves to the CPU.
  double optimizerOffload = 0;
  std::optional<Lora> lora;
  /// Multi-token prediction layers that are trained, after the last layer.
  int64_t predictionLayers = 0;
  /// Attention keeps its scores in memory, whatever kernel the stack has.
  bool hasUnfusedAttention = false;
  /// Layers are replayed from CUDA graphs, so the host never holds them up.
  bool usesCudaGraphs = false;
  bool isSequenceParallel = true;
  ContextExchange contextExchange = ContextExchange::Ring;

  Overlap overlap = Overlap::Off;
  /// Whether data-parallel collectives, and sends between stages, run beside the kernels.
  bool overlapsDataParallel = true;
  bool overlapsPipeline = true;
  /// Whether one micro-batch's expert traffic runs beside another's kernels, as with Megatron's
  /// `--overlap-moe-expert-parallel-comm`.
  bool overlapsExperts = false;

  [[nodiscard]] bool hasNarrowGemms() const {
    return precision == Precision::Fp8 || precision == Precision::Fp4;
  }
  [[nodiscard]] bool offloadsActivations() const {
    return offloadedLayers > 0 || offloadedModules != OffloadedModules();
  }

  bool operator==(const Recipe &) const = default;
};

/// A setting in the user's input that the prediction leaves out.
struct Unmodelled {
  /// As the user wrote it, such as "--cpu-offloading-num-layers 8".
  std::string setting;
  /// Which way it could move the peak memory by much, if at all.
  bool maySaveMemory = false;
  bool mayAddMemory = false;
  /// Whether it could change the step time by much.
  bool mayChangeTime = false;
};

struct Job {
  ModelSpec model;
  Cluster cluster;
  Stack stack;
  Mode mode = Mode::Train;
  int64_t gpus = 1;
  /// Tokens in each sequence of a batch. In decoding, the tokens already in its cache.
  int64_t sequenceTokens = 1;
  /// The lengths of real documents. If empty, each fills its sequence.
  std::vector<int64_t> lengths;
  Packing packing = Packing::Packed;
  Recipe recipe;
  /// What the input did not say and the answer rests on, each as a clause without a full stop, such
  /// as "the vocabulary has 32,000 tokens (--vocab-size sets it)".
  std::vector<std::string> assumptions;
  std::vector<Unmodelled> unmodelled;
};

inline int64_t dataParallelRanks(const Job &job, const Recipe &recipe) {
  return job.gpus / (recipe.tp * recipe.pp * recipe.cp);
}

/// Micro-batches that each pipeline runs in one step.
inline int64_t microBatchCount(const Job &job, const Recipe &recipe) {
  return recipe.globalBatch / (recipe.microBatch * dataParallelRanks(job, recipe));
}

/// The rows of a layer's GEMMs: one micro-batch's tokens on one TP group.
inline int64_t microBatchTokens(const Job &job, const Recipe &recipe) {
  return job.mode == Mode::Decode ? recipe.microBatch
                                  : recipe.microBatch * job.sequenceTokens / recipe.cp;
}

inline int64_t expertTpOf(const Job &job, const Recipe &recipe) {
  const bool hasRoom = job.gpus / recipe.pp % (recipe.tp * recipe.ep) == 0;
  return recipe.expertTp.value_or(hasRoom ? recipe.tp : 1);
}

/// Whether attention keeps its scores in memory.
inline bool hasUnfusedAttention(const Job &job, const Recipe &recipe) {
  return recipe.hasUnfusedAttention || job.stack.attention == AttentionKernel::Unfused;
}

/// The checkpoint's format where the job keeps its weights in it, and otherwise 16 bits. Training
/// does so only for the frozen integer weights under LoRA.
QuantizationSpec quantizationOf(const Job &job, const Recipe &recipe);

/// Adds to the job's assumptions, and to what it leaves out, whatever follows from its model.
void addModelAssumptions(Job &job);

/// The settings that are not modelled and could overturn an answer.
struct Doubts {
  std::vector<std::string> ofFitting;
  std::vector<std::string> ofTime;
};

Doubts findDoubts(const Job &job, bool fits);

/// One token's arithmetic in both passes, as Megatron counts it for its TFLOP/s: the linear layers
/// that the token meets, and causal attention over the whole sequence. Recompute does not count.
double modelFlopsPerToken(const Job &job);

/// Whether each of `tp` ranks gets as many whole heads as the next.
bool splitsHeads(const ModelSpec &model, int64_t tp);

/// Why a recipe cannot run at all.
struct Unsupported {
  /// A few words that every recipe with this cause shares, such as "tp does not divide the heads".
  std::string kind;
  /// With the figures, and the nearest values that would do.
  std::string message;
};

std::optional<Unsupported> whyUnsupported(const Job &job, const Recipe &recipe);

/// That, or why the job's framework would reject a recipe that tpo is about to propose.
std::optional<Unsupported> whyNotProposable(const Job &job, const Recipe &recipe);

/// The flags that turn `from` into `to`, such as "--tp 4 --mbs 2".
std::string flagsBetween(const Recipe &from, const Recipe &to);

/// Why the recipe cannot use `method`, as a clause; empty if it can.
std::string whyNoOverlap(const Job &job, const Recipe &recipe, Overlap method);

/// What today's runtime lacks to run the recipe; empty if it can.
std::string findTpoCaveat(const Job &job, const Recipe &recipe);

/// Whether `method` can run the recipe today.
bool canDeliver(const Job &job, const Recipe &recipe, Overlap method);

/// How many layers each chunk has, in the order that a micro-batch passes them. Chunk `i` lies on
/// stage `i % pp`. The recipe must be supported.
std::vector<int64_t> layersByChunk(int64_t depth, const Recipe &recipe);
inline std::vector<int64_t> layersByChunk(const Job &job, const Recipe &recipe) {
  return layersByChunk(std::ssize(job.model.layers), recipe);
}

} // namespace tpo::advisor
