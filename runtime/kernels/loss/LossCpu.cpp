#include "device/cpu/Context.h"
#include "kernels/loss/Loss.h"
#include "plan/Plan.h"

#include <cmath>

namespace tpo::kernels {

using namespace cpu;

namespace {

float logSumExp(std::span<const float> values) {
  const float largest = std::ranges::max(values);
  if (largest == -INFINITY)
    return largest;
  double sum = 0;
  for (const float value : values)
    sum += std::exp(value - largest);
  return largest + static_cast<float>(std::log(sum));
}

} // namespace

Launcher LogitStats::prepare(Context &context, const Arguments & /*shapes*/) const {
  return [this, &context](const Arguments &args) {
    const plan::Range local = args.at(logits).share.local;
    forEachRow(args.runs, [&](const RowRun &row) {
      const std::span<const float> values = context.operand.load(args[logits], row.inputRow);
      const int32_t label = args.data<int32_t>(labels)[row.token];
      float *pair = floatsAt(args[stats], row.outputRow);
      pair[0] = logSumExp(values);
      pair[1] = local.contains(label) ? values[label - local.begin] : 0;
    });
  };
}

Launcher Loss::prepare(Context & /*context*/, const Arguments &shapes) const {
  return [this, vocabulary = plan::Range{0, shapes[vocabularySize]}](const Arguments &args) {
    std::array<float, plan::maxRanks> logSums{};
    forEachRow(args.runs, [&](const RowRun &row) {
      float labelLogit = 0;
      for (size_t rank = 0; rank < args.partials.size(); ++rank) {
        const float *pair = floatsAt(args.partials[rank], row.inputRow);
        logSums[rank] = pair[0];
        labelLogit += pair[1];
      }
      const int32_t label = args.data<int32_t>(labels)[row.token];
      float *pair = floatsAt(args[result], row.outputRow);
      pair[0] = logSumExp(std::span(logSums).first(args.partials.size()));
      // A row of NaN spoils the gradients even without a label, so the loss shows it.
      if (label == plan::ignoredLabel)
        pair[1] = std::isnan(pair[0]) ? NAN : 0;
      else
        pair[1] = vocabulary.contains(label) ? pair[0] - labelLogit : NAN;
    });
  };
}

Launcher LossSum::prepare(Context & /*context*/, const Arguments & /*shapes*/) const {
  return [this](const Arguments &args) {
    double sum = 0;
    for (int64_t row = 0; row < args.rows; ++row)
      sum += floatsAt(args[losses], row)[1];
    const std::span all(args.data<int32_t>(labels), args.rows);
    args.data<float>(totals)[0] = static_cast<float>(sum);
    args.data<float>(totals)[1] =
        static_cast<float>(args.rows - std::ranges::count(all, plan::ignoredLabel));
  };
}

Launcher LossGrad::prepare(Context &context, const Arguments & /*shapes*/) const {
  return [this, &context](const Arguments &args) {
    const runtime::Share vocabulary = args.at(logits).share;
    forEachRow(args.runs, [&](const RowRun &row) {
      const std::span<float> grad = context.result.load(args[logits], row.inputRow);
      const int32_t label = args.data<int32_t>(labels)[row.token];
      if (label >= 0 && label < vocabulary.size) {
        const float logSum = floatsAt(args[losses], row.token)[0];
        for (float &value : grad)
          value = std::exp(value - logSum);
        if (vocabulary.local.contains(label))
          grad[label - vocabulary.local.begin] -= 1;
        cpu::scale(grad, *args.data<float>(scale));
      } else {
        std::ranges::fill(grad, label == plan::ignoredLabel ? 0.0F : NAN);
      }
      context.elements.store(grad, context.elements.at(args[logitsGrad], row.outputRow));
    });
  };
}

} // namespace tpo::kernels
