#pragma once

#include "device/cuda/Workspace.h"
#include "kernels/attention/Attention.h"
#include "kernels/attention/cuda/RaggedTables.h"

#include <map>

namespace tpo::runtime::cuda {

enum class AttentionLayout {
  /// cuDNN reads the packed sequences where they are.
  Packed,
  /// Each sequence is copied out and run alone: cuDNN takes packed ones only from Hopper on.
  Staged,
};

/// For the current device.
AttentionLayout bestAttentionLayout();

/// An attention or its gradient, with the operands in cuDNN's order.
struct AttentionJob {
  explicit AttentionJob(const kernels::AttentionCall &call);
  AttentionJob(const kernels::AttentionGradCall &call, bool isDeterministic);

  AttentionGraph::Pass pass;
  std::array<Matrix, AttentionGraph::OperandCount> matrices;
  int64_t headDim;
  AttentionGraph::Scores scores;
};

/// Attention over any batch, from a few cuDNN graphs that are compiled beforehand. All of them
/// share one workspace, so they must run on one stream.
class Attentions {
public:
  Attentions(plan::DType dtype, int64_t maxTokens, AttentionLayout layout)
      : dtype(dtype), maxTokens(maxTokens), layout(layout) {}

  /// Reads only the shapes of `job`.
  void prepare(const AttentionJob &job);
  void launch(const AttentionJob &job, const Sequences &sequences, cudaStream_t stream);
  /// Staged launches copy each sequence by the host's boundaries, which a graph would freeze.
  [[nodiscard]] bool canReplay() const { return layout == AttentionLayout::Packed; }
  [[nodiscard]] int64_t allocatedBytes() const { return workspace.bytes() + operandMemory.bytes(); }

private:
  struct Bucket {
    AttentionGraph::Shape shape;
    std::shared_ptr<AttentionGraph> graph;
  };
  /// By rising length.
  using Buckets = std::vector<Bucket>;

  [[nodiscard]] AttentionGraph::Shape shapeOf(const AttentionJob &job) const;
  void launchPacked(const Buckets &buckets, const AttentionJob &job, const Sequences &sequences,
                    cudaStream_t stream);
  void launchStaged(const Buckets &buckets, const AttentionJob &job, const Sequences &sequences,
                    int64_t index, cudaStream_t stream);

  plan::DType dtype;
  int64_t maxTokens;
  AttentionLayout layout;
  Owned<cudnnHandle_t, cudnnDestroy> handle;
  std::map<AttentionGraph::Shape, Buckets> prepared;
  RaggedTables tables;
  Workspace workspace;
  /// Packed: lengths and offsets. Staged: the length, then the tensors.
  Workspace operandMemory;
};

} // namespace tpo::runtime::cuda
