#pragma once

#include "kernels/Descriptor.h"

namespace tpo::kernels {

/// An attention's operands, each from the batch's first token on.
struct AttentionCall {
  Matrix query;
  Matrix key;
  Matrix value;
  Matrix output;
  int64_t headDim = 0;
  int64_t window = 0;
  Matrix stats;
  /// 0 stands for 1 / sqrt(headDim).
  double scale = 0;
  /// 0 is none.
  double softCap = 0;
  bool isCausal = true;

  [[nodiscard]] float scoreScale() const;
};

struct AttentionGradCall {
  /// As the forward pass made it, with its stats. All of it is only read.
  AttentionCall forward;
  Matrix outputGrad;
  Matrix queryGrad;
  Matrix keyGrad;
  Matrix valueGrad;
};

/// What attention and its gradient have in common.
struct AttentionKernel : Kernel {
  BufferOperand query = reads("query");
  BufferOperand key = reads("key");
  BufferOperand value = reads("value", {.like = key});
  BufferOperand output;
  /// One f32 column for each query head: the natural-log logsumexp of the scaled and capped scores.
  BufferOperand stats;
  Attribute<int64_t> headDim = needs<int64_t>("head_dim");
  /// A token sees only tokens that are fewer than this many positions away. 0 is no limit.
  Attribute<int64_t> window = takes<int64_t>("window");
  /// Multiplies each product of a query and a key. By default it is 1 / sqrt(head_dim).
  Attribute<double> scale = takes<double>("scale");
  /// Turns each scaled score into softCap * tanh(score / softCap).
  Attribute<double> softCap = takes<double>("soft_cap");
  /// If not, a token also sees the later tokens of its sequence.
  Attribute<bool> isCausal = takes<bool>("causal", true);

  void verify(const LaunchScope &scope) const override;
  plan::Work workOf(const plan::Binding &binding, const plan::Launch &launch) const override;

  [[nodiscard]] AttentionCall callOf(const Arguments &args) const {
    return {inBatch(args, query), args[key],     args[value],          inBatch(args, output),
            args[headDim],        args[window],  inBatch(args, stats), args[scale],
            args[softCap],        args[isCausal]};
  }

  /// The queries of a kernel that takes one block. Empty for one that takes the whole batch.
  [[nodiscard]] std::optional<plan::Range> blockOf(const Arguments &args) const {
    if (traits.rowMode == RowMode::WholeBatch)
      return std::nullopt;
    return plan::Range{args.firstToken, args.rows};
  }

protected:
  /// An operand at the step's rows, from the batch's first token on.
  static Matrix inBatch(const Arguments &args, BufferOperand operand);
  /// Turns it into the kernel for one block of a flowing program.
  void takeOneBlock();

  explicit AttentionKernel(std::string name)
      : Kernel(std::move(name),
               {.rowMode = RowMode::WholeBatch, .kind = plan::KernelClass::Attention}) {}
};

/// Grouped-query attention over packed sequences.
struct Attention : AttentionKernel {
  Attention() : AttentionKernel("attention") {
    output = writes("output", {.like = query});
    stats = writes("stats", optional({.element = DType::F32}));
  }

  Launcher prepare(cpu::Context &context, const Arguments &shapes) const;
  Launcher prepare(cuda::Context &context, const Arguments &shapes) const;
};
inline const Attention attention;

/// Causal attention for the queries of one block of consecutive tokens. A sequence that began in an
/// earlier block sees its keys there.
struct BlockAttention : Attention {
  BlockAttention() { takeOneBlock(); }
};
inline const BlockAttention blockAttention;

/// Where ranks hold copies of a KV head, `keyGrad` and `valueGrad` cover only the rank's own query
/// heads.
struct AttentionGrad : AttentionKernel {
  AttentionGrad() : AttentionKernel("attention_grad") {
    output = reads("output", {.like = query});
    stats = reads("stats", {.element = DType::F32});
  }

  BufferOperand outputGrad = reads("output_grad", {.like = query});
  BufferOperand queryGrad = writes("query_grad", {.like = query});
  BufferOperand keyGrad = writes("key_grad", {.like = key});
  BufferOperand valueGrad = writes("value_grad", {.like = key});

  plan::Work workOf(const plan::Binding &binding, const plan::Launch &launch) const override;
  int64_t workspaceBytes(const plan::Binding &binding, const plan::Launch &launch) const override;
  Launcher prepare(cpu::Context &context, const Arguments &shapes) const;
  Launcher prepare(cuda::Context &context, const Arguments &shapes) const;

  [[nodiscard]] AttentionGradCall gradCallOf(const Arguments &args) const {
    return {callOf(args), inBatch(args, outputGrad), inBatch(args, queryGrad),
            inBatch(args, keyGrad), inBatch(args, valueGrad)};
  }
};
inline const AttentionGrad attentionGrad;

/// It writes the block's own rows. What its queries add to the gradients of earlier keys and values
/// stays in f32 until those blocks take their turn.
struct BlockAttentionGrad : AttentionGrad {
  BlockAttentionGrad() {
    takeOneBlock();
    traits.takesLastBlockFirst = true;
  }

  int64_t workspaceBytes(const plan::Binding &binding, const plan::Launch &launch) const override;
};
inline const BlockAttentionGrad blockAttentionGrad;

/// The keys, in the sequences that `starts` bounds, that the causal queries of `block` see.
plan::Range keysOfBlock(std::span<const int32_t> starts, plan::Range block, int64_t window);

/// Which rows of a block's carried sums hold anything.
class CarriedRows {
public:
  /// Starts on `block`, whose queries see `keys`. Returns the rows that later blocks have added to.
  plan::Range advance(plan::Range block, plan::Range keys, int64_t tokens) {
    const plan::Range given =
        rows.end() == block.end() && block.end() < tokens ? rows : plan::Range{block.end(), 0};
    rows = {keys.begin, block.begin - keys.begin};
    return given;
  }

private:
  plan::Range rows;
};

/// What one compiled cuDNN attention takes at a time.
struct AttentionBucket {
  static constexpr int64_t shortestLength = 128;
  static constexpr int64_t mostSequences = 1024;
  /// Of the tables of lengths and offsets for one launch. Each has one more entry than there are
  /// sequences, rounded up so that the next stays 16-byte aligned.
  static constexpr int64_t tableEntries = mostSequences + 2;
  static constexpr int64_t tablesBytes = 10 * tableEntries * int64_t{sizeof(int64_t)};
  /// How many launches' tables a flowing program keeps from layer to layer.
  static constexpr int64_t blockTables = 8;

  int64_t sequences = 0;
  int64_t length = 0;
};

/// For packed sequences, by rising length. The last takes any sequence. The deterministic gradient
/// `keepsScores`.
std::vector<AttentionBucket> attentionBuckets(int64_t maxTokens, bool keepsScores);

} // namespace tpo::kernels
