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

  [[nodiscard]] bool hasOwnRowsOnly() const { return plan.tp == 1 || step.rows.shard == 0; }
  /// The simplest row space that lays a window out as the buffer's does.
  [[nodiscard]] RowSpace orderOf(int buffer) const;
  /// For a buffer that is not an inbox.
  void requireHoldsRows(int buffer) const;
  void requireSame(std::string_view what, const Widths &widths, std::string_view other,
                   const Widths &otherWidths) const;
};

/// The same for a launch. Its messages call an operand by its name in the kernel.
struct LaunchScope : StepScope {
  const Launch &launch = std::get<Launch>(step.operation);

  using StepScope::requireSame;

  [[nodiscard]] std::string nameOf(Operand operand) const;
  [[nodiscard]] const Shape &bufferOf(BufferOperand operand) const;
  [[nodiscard]] const WeightShape &weightOf(WeightOperand operand) const;
  /// A buffer's columns, or a weight's rows.
  [[nodiscard]] Widths widthsOf(Operand operand) const;

  void requireSame(Operand operand, Operand other) const;
  void requireWholeHeads(std::string_view what, const Widths &widths, int64_t headDim) const;
  /// `operand` is a whole buffer that is interleaved as `other` is, or neither is interleaved.
  void requireInterleavedAlike(BufferOperand operand, Operand other) const;
};

/// Holds a launch to its kernel's descriptor. It needs no more of the plan than `tp` and `dtype`,
/// and no more of the variant than its blocks and the launch's buffers.
void checkLaunch(const LaunchScope &scope);

void check(const StepScope &scope, const Send &send);
void check(const StepScope &scope, const Signal &signal);
void check(const StepScope &scope, const Wait &wait);
void check(const StepScope &scope, const Collective &collective);

} // namespace tpo::plan::rules
