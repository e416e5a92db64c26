#include "device/cpu/Context.h"
#include "device/cpu/Norm.h"
#include "kernels/qk_norm_rope/QkNormRope.h"

#include <cmath>

namespace tpo::kernels {

using namespace cpu;

namespace {

struct Rotation {
  Rotation(const Arguments &shapes, const HeadFunction &function, int64_t headDim)
      : frequencies(function.frequencies(shapes, headDim)),
        factor(static_cast<float>(shapes[function.scaling].attentionFactor)), headDim(headDim),
        isInterleaved(shapes[function.isInterleaved]) {}

  /// Turns every head of a row. The gradient is the turn to minus the position.
  void apply(std::span<float> heads, int64_t position) const {
    const size_t distance = isInterleaved ? 1 : frequencies.size();
    for (size_t pair = 0; pair < frequencies.size(); ++pair) {
      const float angle = static_cast<float>(position) * frequencies[pair];
      const float cosine = std::cos(angle) * factor;
      const float sine = std::sin(angle) * factor;
      for (size_t index = isInterleaved ? 2 * pair : pair; index < heads.size(); index += headDim) {
        const float first = heads[index];
        const float second = heads[index + distance];
        heads[index] = (first * cosine) - (second * sine);
        heads[index + distance] = (second * cosine) + (first * sine);
      }
    }
  }

  /// Empty for no rotation.
  std::vector<float> frequencies;
  float factor;
  size_t headDim;
  bool isInterleaved;
};

/// Returns a launcher that calls `run(args, section, norm, rotation, row)` for each row of each
/// section.
Launcher forEachHeadRow(Context &context, const Arguments &shapes, const auto &kernel, auto run) {
  const int64_t headDim = shapes[kernel.headDim];
  std::vector<Rotation> rotations;
  rotations.reserve(kernel.sections.size());
  for (const auto &section : kernel.sections)
    rotations.emplace_back(shapes, section.function, headDim);
  return [&context, &kernel, headDim, rotations, run](const Arguments &args) {
    for (size_t index = 0; index < rotations.size(); ++index) {
      const auto &section = kernel.sections[index];
      const Norm norm{context.factors.load(args[section.function.norm], headDim),
                      args[section.function.epsilon], /*isCentered=*/false,
                      args[section.function.offset]};
      forEachRow(args.runs,
                 [&](const RowRun &row) { run(args, section, norm, rotations[index], row); });
    }
  };
}

} // namespace

Launcher QkNormRope::prepare(Context &context, const Arguments &shapes) const {
  const auto run = [&context](const Arguments &args, const Section &section, const Norm &norm,
                              const Rotation &rotation, const RowRun &row) {
    if (!args.has(section.input))
      return;
    const std::span<float> values =
        context.result.load(args[section.input], row.inputRow, args.at(section.input).interleaving);
    norm.apply(values);
    rotation.apply(values, context.sequences.positionOf(row.token));
    context.elements.store(values, context.elements.at(args[section.output], row.outputRow));
  };
  return forEachHeadRow(context, shapes, *this, run);
}

Launcher QkNormRopeGrad::prepare(Context &context, const Arguments &shapes) const {
  const auto run = [&context](const Arguments &args, const Section &section, const Norm &norm,
                              const Rotation &rotation, const RowRun &row) {
    if (!args.has(section.outputGrad))
      return;
    const std::span<float> grad = context.result.load(args[section.outputGrad], row.inputRow);
    rotation.apply(grad, -context.sequences.positionOf(row.token));
    norm.differentiate(context.operand.load(args[section.input], row.outputRow,
                                            args.at(section.input).interleaving),
                       grad, args.at(section.function.norm).gradient);
    forEachStretch(grad, args.at(section.inputGrad).interleaving,
                   [&](auto stretch, int64_t column) {
                     context.elements.store(stretch, context.elements.at(args[section.inputGrad],
                                                                         row.outputRow, column));
                   });
  };
  return forEachHeadRow(context, shapes, *this, run);
}

} // namespace tpo::kernels
