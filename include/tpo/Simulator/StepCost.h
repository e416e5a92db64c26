// What one step costs when it has the GPU and the link to itself.
#pragma once

#include "plan/Binding.h"
#include "tpo/Network/Model.h"
#include "tpo/Simulator/Cluster.h"

namespace tpo {

/// Device time of one step on the binding's rank; 0 for a step that has no rows to work on.
double stepMicros(const Cluster &cluster, const plan::Binding &binding, const plan::Step &step);

struct StepCost {
  /// A stage of a persistent multi-GEMM kernel. Its time depends on the tiles around it.
  struct Stage {
    static constexpr int noProducer = -1;

    int64_t tiles = 0;
    double tileMicros = 0;
    /// What a tile takes on top of that once all SMs are at work.
    double crowdedMicros = 0;
    /// Of SMs, in the whole kernel.
    int64_t pairs = 0;
    /// The stage whose result it reads.
    int producer = noProducer;
  };

  double deviceMicros = 0;
  /// The last part of `deviceMicros`, during which the step holds the rank's outgoing link.
  double linkMicros = 0;
  /// Time to enqueue it, without the events that its `after` edges need.
  double hostMicros = 0;
  /// How long it holds the SMs: all of a kernel's time, since its launch is mostly ramp and drain.
  double smMicros = 0;
  /// It is a member of a group that runs as one kernel, and has a member before it, or after it.
  bool isFused = false;
  bool followsMember = false;
  bool precedesMember = false;
  std::optional<Stage> stage;
};

/// Takes a member of a fused group as a GEMM of its own.
StepCost stepCost(const Cluster &cluster, const plan::Binding &binding, const plan::Step &step);

/// Of every step of the binding's variant. Each group that the fused kernel can take is priced as
/// one kernel, and any other member by member, as the executor runs them.
std::vector<StepCost> stepCosts(const Cluster &cluster, const plan::Binding &binding);

/// Device time of a `rows` x `depth` by `depth` x `columns` product.
double gemmMicros(const Cluster &cluster, plan::DType dtype, int64_t rows, int64_t columns,
                  int64_t depth);

/// How many times as long a GEMM of `flops` takes, once the clock has fallen under it. Cutting it
/// into blocks gives the clock no rest, so they count together.
double slowdownOf(const Cluster &cluster, double flops);

/// The time that such a product needs to touch each of its elements once.
double gemmMemoryMicros(const Cluster &cluster, plan::DType dtype, int64_t rows, int64_t columns,
                        int64_t depth);

/// Device time of adding a linear layer's gradient over `tokens` rows to its f32 total.
double weightGradMicros(const Cluster &cluster, plan::DType dtype, int64_t tokens,
                        int64_t outputColumns, int64_t inputColumns);

/// Device time of a kernel that memory bounds, and that reads and writes `bytes` in all.
double rowKernelMicros(const Cluster &cluster, double bytes);

/// Attention over `tokens` rows, in sequences of `sequenceTokens`.
struct AttentionWork {
  int64_t tokens = 0;
  int64_t sequenceTokens = 0;
  /// 0 is no limit.
  int64_t window = 0;
  int64_t queryColumns = 0;
  /// Of the query, key, value and output together.
  int64_t movedColumns = 0;
  bool isCausal = true;
  /// With 0, only the arithmetic and the bytes count, and not how they fall into thread blocks.
  int64_t headDim = 0;
};

double attentionMicros(const Cluster &cluster, plan::DType dtype, const AttentionWork &work);
/// `work` is the forward pass's.
double attentionGradMicros(const Cluster &cluster, plan::DType dtype, const AttentionWork &work);

/// Device time of a whole collective. `bytes` counts the whole buffer, as nccl-tests does. An
/// all-reduce is the runtime's one-shot exchange, without the kernel that adds up.
double collectiveMicros(const Cluster &cluster, plan::CollectiveKind kind, int ranks, double bytes);
/// The same by NCCL's own collective, as a serial schedule runs it.
double ncclMicros(const Cluster &cluster, plan::CollectiveKind kind, int ranks, double bytes);

/// What NCCL is asked for in the place of a step that is a whole collective. Unless it `isSummed`,
/// a reduction sends each rank's rows straight to their receivers.
network::Transfer ncclTransferOf(const Cluster &cluster, const plan::Binding &binding,
                                 const plan::Collective &collective, plan::Rows rows,
                                 bool isSummed);

} // namespace tpo
