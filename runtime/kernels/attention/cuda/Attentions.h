#pragma once

#include "device/cuda/AttentionLayout.h"
#include "device/cuda/Workspace.h"
#include "kernels/attention/Attention.h"
#include "kernels/attention/cuda/KeyGradCarry.h"
#include "kernels/attention/cuda/RaggedTables.h"

#include <map>

namespace tpo::runtime::cuda {

/// An attention or its gradient, with the operands in cuDNN's order.
struct AttentionJob {
  explicit AttentionJob(const kernels::AttentionCall &call, std::optional<plan::Range> block = {});
  AttentionJob(const kernels::AttentionGradCall &call, bool isDeterministic,
               std::optional<plan::Range> block = {});

  AttentionGraph::Pass pass;
  std::array<Matrix, AttentionGraph::OperandCount> matrices;
  int64_t headDim;
  AttentionGraph::Scores scores;
  /// The queries, if they are not the whole batch.
  std::optional<plan::Range> block;
};

/// Attention over any batch, from a few cuDNN graphs that are compiled beforehand. All of them
/// share one workspace, so they must run on one stream.
class Attentions {
public:
  Attentions(plan::DType dtype, int64_t maxTokens, AttentionLayout layout)
      : dtype(dtype), maxTokens(maxTokens), layout(layout), carry(dtype) {}

  /// Reads only the shapes of `job`.
  void prepare(const AttentionJob &job);
  void launch(const AttentionJob &job, const Sequences &sequences, cudaStream_t stream);
  /// Staged launches copy each sequence by the host's boundaries, which a graph would freeze.
  [[nodiscard]] bool canReplay() const { return !isAnyStaged; }
  [[nodiscard]] int64_t allocatedBytes() const {
    return workspace.bytes() + staging.bytes() + tables.bytes() + carry.bytes();
  }

private:
  struct Bucket {
    AttentionGraph::Shape shape;
    std::shared_ptr<AttentionGraph> graph;
  };
  /// By rising length.
  using Buckets = std::vector<Bucket>;

  [[nodiscard]] AttentionGraph::Shape shapeOf(const AttentionJob &job) const;
  /// A block's gradients of keys and values go through `carry`.
  [[nodiscard]] AttentionJob asCudnnRuns(AttentionJob job) const;
  [[nodiscard]] Buckets compile(const AttentionJob &job, AttentionLayout tried);
  void warmUp(const Buckets &buckets);
  void launchPacked(const Buckets &buckets, const AttentionJob &job, const Sequences &sequences,
                    cudaStream_t stream);
  void launchStaged(const Buckets &buckets, const AttentionJob &job, const Sequences &sequences,
                    int64_t index, cudaStream_t stream);

  plan::DType dtype;
  int64_t maxTokens;
  AttentionLayout layout;
  Owned<cudnnHandle_t, cudnnDestroy> handle;
  /// One for each thread that builds a graph.
  std::vector<Owned<cudnnHandle_t, cudnnDestroy>> builders;
  std::map<AttentionGraph::Shape, Buckets> prepared;
  RaggedTables tables;
  Workspace workspace;
  /// A staged sequence's tensors, or a portable launch's statistics.
  Workspace staging;
  KeyGradCarry carry;
  bool isAnyStaged = false;
};

} // namespace tpo::runtime::cuda
