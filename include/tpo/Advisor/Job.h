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
enum class Precision { Bf16, Fp16, Fp8 };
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
constexpr std::array precisionNames{"bf16", "fp16", "fp8"};
constexpr std::array overlapNames{"off", "userbuffers", "async-tp", "tpo"};
constexpr std::array contextExchangeNames{"ring", "all-to-all"};
constexpr std::array packingNames{"packed", "padded"};

inline const char *toString(Mode mode) { return modeNames[static_cast<int>(mode)]; }
inline const char *toString(Sharding kind) { return shardingNames[static_cast<int>(kind)]; }
inline const char *toString(Recompute kind) { return recomputeNames[static_cast<int>(kind)]; }
inline const char *toString(Precision kind) { return precisionNames[static_cast<int>(kind)]; }
inline const char *toString(Overlap method) { return overlapNames[static_cast<int>(method)]; }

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

  /// In sequences.
  int64_t microBatch = 1;
  int64_t globalBatch = 1;

  Sharding sharding = Sharding::Zero1;
  Recompute recompute = Recompute::None;
  Precision precision = Precision::Bf16;
  /// Gradients are accumulated and reduced in f32, or else in 16 bits.
  bool hasF32Gradients = true;
  bool isSequenceParallel = true;
  ContextExchange contextExchange = ContextExchange::Ring;

  Overlap overlap = Overlap::Off;
  /// Whether data-parallel collectives, and sends between stages, run beside the kernels.
  bool overlapsDataParallel = true;
  bool overlapsPipeline = true;

  bool operator==(const Recipe &) const = default;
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

/// Whether each of `tp` ranks gets as many whole heads as the next.
bool splitsHeads(const ModelSpec &model, int64_t tp);

/// Why a recipe cannot run at all.
struct Obstacle {
  /// A few words that every recipe with this cause shares, such as "tp does not divide the heads".
  std::string kind;
  /// With the figures, and the nearest values that would do.
  std::string message;
};

std::optional<Obstacle> findObstacle(const Job &job, const Recipe &recipe);

/// The flags that turn `from` into `to`, such as "--tp 4 --mbs 2".
std::string flagsBetween(const Recipe &from, const Recipe &to);

/// Why the recipe cannot use `method`, as a clause; empty if it can.
std::string findOverlapObstacle(const Job &job, const Recipe &recipe, Overlap method);

/// What today's runtime lacks to run the recipe; empty if it can.
std::string findTpoCaveat(const Job &job, const Recipe &recipe);

/// Whether `method` can run the recipe today.
bool canDeliver(const Job &job, const Recipe &recipe, Overlap method);

/// How many layers each chunk has, in the order that a micro-batch passes them. Chunk `i` lies on
/// stage `i % pp`. The recipe must have no obstacle.
std::vector<int64_t> layersByChunk(int64_t depth, const Recipe &recipe);
inline std::vector<int64_t> layersByChunk(const Job &job, const Recipe &recipe) {
  return layersByChunk(std::ssize(job.model.layers), recipe);
}

} // namespace tpo::advisor
