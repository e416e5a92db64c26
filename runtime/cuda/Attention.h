#pragma once

#include "cuda/AttentionGraph.h"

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

/// Attention over any batch, from a few cuDNN graphs that are compiled beforehand.
class Attentions {
public:
  Attentions(plan::DType dtype, int64_t maxTokens, AttentionLayout layout)
      : dtype(dtype), maxTokens(maxTokens), layout(layout) {}

  /// Reads only the shapes of `call`.
  void prepare(const AttentionCall &call);
  /// `starts` is as in `Kernels::setSequences`, and `deviceStarts` is its copy.
  void launch(const AttentionCall &call, std::span<const int32_t> starts,
              const int32_t *deviceStarts, cudaStream_t stream);

private:
  struct Bucket {
    int64_t sequences = 0;
    int64_t length = 0;
    std::shared_ptr<AttentionGraph> graph;
  };
  struct Prepared {
    /// By rising length.
    std::vector<Bucket> buckets;
    Memory workspace;
    /// Packed: lengths and offsets. Staged: the four tensors.
    Memory operandMemory;
    AttentionGraph::Operands operands;
  };

  [[nodiscard]] AttentionGraph::Shape shapeOf(const AttentionCall &call) const;
  [[nodiscard]] std::vector<Bucket> bucketSizes() const;
  void allocateOperands(Prepared &attention, const AttentionCall &call) const;
  void launchPacked(const Prepared &attention, const AttentionCall &call,
                    std::span<const int32_t> starts, const int32_t *deviceStarts,
                    cudaStream_t stream);
  void launchStaged(const Prepared &attention, const AttentionCall &call, plan::Range tokens,
                    cudaStream_t stream);

  plan::DType dtype;
  int64_t maxTokens;
  AttentionLayout layout;
  Owned<cudnnHandle_t, cudnnDestroy> handle;
  std::map<AttentionGraph::Shape, Prepared> prepared;
};

} // namespace tpo::runtime::cuda
