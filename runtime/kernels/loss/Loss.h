#pragma once

#include "kernels/Descriptor.h"

namespace tpo::kernels {

/// Two numbers for each token.
constexpr plan::OperandRule pairsRule{.element = DType::F32, .columns = 2};
constexpr plan::OperandRule totalsRule{
    .addressing = Addressing::SingleRow, .element = DType::F32, .columns = 2};

/// What this rank's columns of the logits give to the loss. For each row, `stats` gets the
/// logsumexp of those columns, and the label's logit or, if the label is not among them, 0.
struct LogitStats : Kernel {
  LogitStats() : Kernel("logit_stats", {.rowMode = RowMode::Runs}) {}

  /// One part, whose extent is the vocabulary.
  BufferOperand logits = reads("logits");
  BufferOperand labels = reads("labels", idsRule);
  BufferOperand stats = writes("stats", pairsRule);

  void verify(const LaunchScope &scope) const override;
  Launcher prepare(cpu::Context &context, const Arguments &shapes) const;
  Launcher prepare(cuda::Context &context, const Arguments &shapes) const;
};
inline const LogitStats logitStats;

/// Merges all ranks' `LogitStats` in rank order. For each row, `result` gets the logsumexp over the
/// vocabulary, and the token's loss. That is 0 for an ignored label, and NaN for any other label
/// outside the vocabulary.
struct Loss : Kernel {
  Loss() : Kernel("loss", {.rowMode = RowMode::Runs, .suitsSideLane = true}) {}

  BufferOperand stats = reads("stats", pairsRule);
  /// Absent only if every rank has the whole vocabulary.
  BufferOperand inbox = readsPeers("inbox", stats);
  BufferOperand labels = reads("labels", idsRule);
  BufferOperand result = writes("result", pairsRule);
  Attribute<int64_t> vocabularySize = needs<int64_t>("vocabulary_size");

  void verify(const LaunchScope &scope) const override;
  Launcher prepare(cpu::Context &context, const Arguments &shapes) const;
  Launcher prepare(cuda::Context &context, const Arguments &shapes) const;
};
inline const Loss loss;

/// Adds up the results of `Loss` in a fixed order. `totals` gets the sum of the losses, and the
/// count of labels that are not ignored.
struct LossSum : Kernel {
  LossSum() : Kernel("loss_sum", {.rowMode = RowMode::WholeBatch}) {}

  BufferOperand losses = reads("losses", pairsRule);
  BufferOperand labels = reads("labels", idsRule);
  BufferOperand totals = writes("totals", totalsRule);

  Launcher prepare(cpu::Context &context, const Arguments &shapes) const;
  Launcher prepare(cuda::Context &context, const Arguments &shapes) const;
};
inline const LossSum lossSum;

/// logitsGrad = (softmax(logits) - onehot(label)) * scale, on this rank's columns. A row whose
/// label is ignored gets zeros, and one with any other label outside the vocabulary gets NaN.
struct LossGrad : Kernel {
  LossGrad() : Kernel("loss_grad", {.rowMode = RowMode::Runs}) {}

  BufferOperand logits = reads("logits");
  BufferOperand labels = reads("labels", idsRule);
  /// The result of `Loss`.
  BufferOperand losses =
      reads("losses", {.addressing = Addressing::ByToken, .element = DType::F32, .columns = 2});
  /// The gradient of `LossSum`'s totals, of which the first is read.
  BufferOperand scale = reads("scale", totalsRule);
  BufferOperand logitsGrad = writes("logits_grad", {.like = logits});

  void verify(const LaunchScope &scope) const override;
  Launcher prepare(cpu::Context &context, const Arguments &shapes) const;
  Launcher prepare(cuda::Context &context, const Arguments &shapes) const;
};
inline const LossGrad lossGrad;

} // namespace tpo::kernels
