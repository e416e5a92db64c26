#pragma once

#include "device/cuda/CudaSupport.h"

#include <array>
#include <compare>
#include <cudnn.h>

namespace tpo::runtime::cuda {

/// One compiled cuDNN attention, or its gradient. Only its source file sees the cuDNN frontend,
/// which is slow to compile.
class AttentionGraph {
public:
  /// Indexes the tensors in every array here. A pass uses the first few.
  enum Operand {
    Query,
    Key,
    Value,
    Output,
    Stats,
    OutputGrad,
    QueryGrad,
    KeyGrad,
    ValueGrad,
    OperandCount
  };

  static constexpr bool isByKey(int operand) {
    return operand == Key || operand == Value || operand == KeyGrad || operand == ValueGrad;
  }

  enum class Pass { Forward, ForwardWithStats, Backward, DeterministicBackward };

  /// How products of queries and keys become scores, and which of those count.
  struct Scores {
    float scale = 1;
    /// 0 is none, in these two.
    float softCap = 0;
    int64_t window = 0;
    bool isCausal = true;

    // NOLINTNEXTLINE(modernize-use-nullptr): the 0 is the compiler's own.
    auto operator<=>(const Scores &) const = default;
  };

  struct Shape {
    int deviceOrdinal = 0;
    plan::DType dtype = plan::DType::BF16;
    Pass pass = Pass::Forward;
    /// Ragged: up to `sequences` packed sequences of up to `length` tokens, all within the first
    /// `tokens` rows. Otherwise exactly so many, and the statistics lie head by head.
    bool isRagged = false;
    /// Of a ragged graph: the statistics lie head by head all the same, and the workspace has room
    /// for `sequences` x `length`. Only Hopper's and Blackwell's kernels can do without.
    bool isPortable = false;
    /// A sequence may have more keys than queries, and its last query is at its last key.
    bool isBottomRight = false;
    int64_t sequences = 0;
    int64_t length = 0;
    int64_t tokens = 0;
    int64_t queryHeads = 0;
    int64_t keyHeads = 0;
    int64_t headDim = 0;
    Scores scores;
    std::array<int64_t, OperandCount> pitches{};

    [[nodiscard]] bool isBackward() const { return pass >= Pass::Backward; }
    /// Otherwise the causal mask hides the rows that pad the sequence.
    [[nodiscard]] bool readsLengths() const { return isRagged || !scores.isCausal; }
    [[nodiscard]] bool hasOffsets(int operand) const {
      return isRagged && (operand != Stats || !isPortable);
    }
    [[nodiscard]] int operandCount() const {
      return isBackward() ? OperandCount : pass == Pass::Forward ? Stats : OutputGrad;
    }
    [[nodiscard]] bool writes(int operand) const {
      return operand >= (isBackward() ? QueryGrad : Output);
    }

    // NOLINTNEXTLINE(modernize-use-nullptr): the 0 is the compiler's own.
    auto operator<=>(const Shape &) const = default;
  };

  struct Operands {
    std::array<void *, OperandCount> tensors{};
    /// Of each sequence, if the shape `readsLengths`.
    int32_t *queryLengths = nullptr;
    int32_t *keyLengths = nullptr;
    /// For a ragged graph: each sequence's first element in each tensor.
    std::array<int64_t *, OperandCount> offsets{};
  };

  /// Compiling takes a good part of a second, so ranks on one GPU share the result.
  static std::shared_ptr<AttentionGraph> get(cudnnHandle_t handle, const Shape &shape);

  virtual ~AttentionGraph() = default;
  [[nodiscard]] virtual int64_t workspaceBytes() const = 0;
  virtual void launch(cudnnHandle_t handle, const Operands &operands, void *workspace) = 0;
};

} // namespace tpo::runtime::cuda
