#pragma once

#include "device/Kernels.h"
#include "plan/Binding.h"

#include <cstddef>
#include <functional>

namespace tpo::runtime {

/// Where one call of a function finds its memory.
struct Frame {
  std::vector<std::byte *> arguments;
  std::vector<const void *> weights;
  /// By weight, in a backward pass. Null where it is frozen.
  std::vector<float *> gradients;
  std::byte *scratch = nullptr;
  std::byte *shared = nullptr;
  /// If set, it runs in place of the device's attention.
  std::function<void(const AttentionCall &)> attention;
};

/// Turns a kernel step's operands into a call of the device's kernel.
class StepOperands {
public:
  StepOperands(Kernels &kernels, int tp);

  /// Both must outlive the steps that follow.
  void bind(const plan::Binding &binding, const Frame &frame);
  /// Does nothing for a step with no rows. Only a `Combine` takes in-kernel waits.
  void launch(const plan::Step &step, const InKernelWaits &waits = {});

  [[nodiscard]] Matrix matrixAt(plan::View view, int64_t row) const;
  [[nodiscard]] GemmCall gemmCall(const plan::Gemm &gemm, int64_t count, int64_t inputRow,
                                  int64_t outputRow) const;

private:
  void enqueue(const plan::Gemm &gemm);
  void enqueue(const plan::Combine &combine);
  void enqueue(const plan::Activate &activate);
  void enqueue(const plan::Heads &heads);
  void enqueue(const plan::Copy &copy);
  void enqueue(const plan::Attention &attention);
  void enqueue(const plan::Embed &embed);
  void enqueue(const plan::LogitStats &stats);
  void enqueue(const plan::Loss &loss);
  void enqueue(const plan::LossSum &sum);

  void enqueue(const plan::LossGrad &grad);
  void enqueue(const plan::WeightGrad &grad);
  void enqueue(const plan::BiasGrad &grad);
  void enqueue(const plan::NormGrad &grad);
  void enqueue(const plan::ActivateGrad &grad);
  void enqueue(const plan::HeadsGrad &grad);
  void enqueue(const plan::AttentionGrad &grad);
  void enqueue(const plan::EmbedGrad &grad);

  /// A view from the step's first row on.
  [[nodiscard]] Matrix matrix(const std::optional<plan::View> &view) const;
  /// A view from the window's first row on, which is where runs count from.
  [[nodiscard]] Matrix windowMatrix(const std::optional<plan::View> &view) const;
  [[nodiscard]] Interleaving interleavingOf(const std::optional<plan::View> &view) const;
  [[nodiscard]] const int32_t *byToken(const std::optional<plan::View> &view) const;
  [[nodiscard]] const void *weight(std::optional<plan::WeightIndex> index) const;
  [[nodiscard]] float *gradient(std::optional<plan::WeightIndex> index) const;
  [[nodiscard]] Vocabulary vocabularyOf(plan::WeightIndex table) const;
  [[nodiscard]] Vocabulary vocabularyOf(plan::View logits) const;

  /// Every rank's partial result in rank order: `own`, and the slots of `inbox` from `inboxRow` on.
  std::span<const Matrix> partials(Matrix own, std::optional<int> inbox, int64_t inboxRow);
  /// The same from the step's first row on.
  std::span<const Matrix> partials(plan::View own, std::optional<int> inbox);

  /// Calls `launch()` with the step's rows in `runs`: once, unless they span several blocks.
  void forEachBatchOfRuns(plan::View input, plan::View output, auto &&launch) {
    runs.clear();
    bound->forEachPiece(rows, [&](const plan::Piece &piece) {
      if (addRun(input.buffer, output.buffer, piece))
        return;
      launch();
      runs.clear();
      addRun(input.buffer, output.buffer, piece);
    });
    if (!runs.empty())
      launch();
  }
  /// Returns false, and adds nothing, if `runs` is full.
  bool addRun(int input, int output, const plan::Piece &piece);

  Kernels &kernels;
  const plan::Binding *bound = nullptr;
  const Frame *memory = nullptr;

  // The step being launched.
  plan::Rows rows;
  int64_t rowCount = 0;
  InKernelWaits stepWaits;

  // Sized once, for one entry a rank.
  std::vector<Matrix> addends;
  std::vector<RowRun> runs;
};

} // namespace tpo::runtime
