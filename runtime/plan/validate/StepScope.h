#pragma once

#include "plan/validate/Rules.h"

#include <span>

namespace tpo::plan::rules {

/// A number of elements on each rank.
using Widths = std::vector<int64_t>;

/// One step in its surroundings, with the questions that the rules of all kinds of step ask.
struct StepScope {
  const Place &place;
  const Plan &plan;
  const Function &function;
  const Variant &variant;
  const Step &step;

  [[nodiscard]] bool isArgument(int buffer) const;
  [[nodiscard]] const Shape &shapeOf(int buffer) const;
  [[nodiscard]] std::span<const Extent> partsOf(View view) const;
  [[nodiscard]] Widths sizesOf(std::span<const Extent> parts) const;
  /// Every operand goes through this, or through a rule that does: it holds the view to rows of
  /// tokens, and to `element`.
  [[nodiscard]] Widths widthsOf(View view, Element element = Element::Plan) const;
  [[nodiscard]] const WeightShape &weightAt(WeightIndex index) const;
  [[nodiscard]] Widths vectorAt(WeightIndex index) const;

  [[nodiscard]] bool hasOwnRowsOnly() const { return plan.tp == 1 || step.rows.shard == 0; }
  /// The simplest row space that lays a window out as the buffer's does.
  [[nodiscard]] RowSpace orderOf(int buffer) const;
  /// For a buffer that is not an inbox.
  void requireHoldsRows(int buffer) const;

  void requireSame(const char *what, const Widths &widths, const char *other,
                   const Widths &otherWidths) const;
  void requireSameAsInput(const char *what, std::optional<View> view, const Widths &input) const;
  void requireWholeHeads(const char *what, const Widths &widths, int64_t headDim) const;
  /// `run` names what has the `widths`.
  void requireNorm(const RmsNorm &norm, const char *run, const Widths &widths) const;
  /// Slots for the peers' share of a partial result that is `input` wide.
  void requireInbox(int inbox, const Widths &input, Element element = Element::Plan) const;
  /// A whole argument in token order, which a kernel indexes by token.
  void requireByToken(const char *what, View view) const;
  void requireIds(const char *what, View view) const;
  /// Two F32 columns, and no more in the buffer.
  void requirePairs(const char *what, View view) const;
  /// One row of those.
  void requireTotals(const char *what, View view) const;
  /// The extent of a view of logits.
  const Extent &requireLogits(View view) const;
  /// The step takes the whole batch, from and to arguments.
  void requireWholeBatch(const char *what) const;
};

/// For a kernel that has passed its own rules.
void checkInterleaving(const StepScope &scope);

// The rules of each kind of step. They rely on `checkSteps` for the views' indices and rows.
void check(const StepScope &scope, const Gemm &gemm);
void check(const StepScope &scope, const Combine &combine);
void check(const StepScope &scope, const Activate &activate);
void check(const StepScope &scope, const Heads &heads);
void check(const StepScope &scope, const Copy &copy);
void check(const StepScope &scope, const Attention &attention);
void check(const StepScope &scope, const Embed &embed);
void check(const StepScope &scope, const LogitStats &stats);
void check(const StepScope &scope, const Loss &loss);
void check(const StepScope &scope, const LossSum &sum);

void check(const StepScope &scope, const LossGrad &grad);
void check(const StepScope &scope, const WeightGrad &grad);
void check(const StepScope &scope, const BiasGrad &grad);
void check(const StepScope &scope, const NormGrad &grad);
void check(const StepScope &scope, const ActivateGrad &grad);
void check(const StepScope &scope, const HeadsGrad &grad);
void check(const StepScope &scope, const AttentionGrad &grad);
void check(const StepScope &scope, const EmbedGrad &grad);

void check(const StepScope &scope, const Send &send);
void check(const StepScope &scope, const Signal &signal);
void check(const StepScope &scope, const Wait &wait);
void check(const StepScope &scope, const Collective &collective);

} // namespace tpo::plan::rules
