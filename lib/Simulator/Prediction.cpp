#include "tpo/Simulator/Prediction.h"

#include "plan/flow/Flow.h"
#include "tpo/Simulator/StepCost.h"

#include <numeric>

namespace tpo {
namespace {

/// As an all-gather in which each rank gets as many rows as the busiest does here, and then a copy
/// out of the shared arena.
double reshardMicros(const Cluster &cluster, const plan::Plan &flow, const plan::Shape &shape,
                     std::span<const int64_t> callerRows) {
  const int64_t tokens = std::reduce(callerRows.begin(), callerRows.end());
  const plan::Function &function = *plan::findFunctionOfShards(flow);
  const std::vector<int64_t> shards = plan::evenShards(tokens, flow.tp);
  plan::Window window;
  plan::WindowCursor(shards, tokens).next(window);
  const plan::Binding binding(flow, function, function.variants[function.variantIndexFor(tokens)],
                              window, 0);
  if (tokens == 0 || plan::keepsCallersShards(binding, callerRows))
    return 0;

  int64_t mostRows = 0;
  int64_t mostMoved = 0;
  plan::Range own;
  for (int rank = 0; rank < flow.tp; ++rank) {
    own = {own.end(), callerRows[rank]};
    int64_t kept = 0;
    binding.forEachPiece({plan::Rows::allBlocks, rank}, [&](const plan::Piece &piece) {
      kept += plan::intersect(own, piece.tokens).count;
    });
    mostRows = std::max({mostRows, own.count, shards[rank]});
    mostMoved = std::max(mostMoved, std::max(own.count, shards[rank]) - kept);
  }
  const auto rowBytes = static_cast<double>(shape.columnsOn(0, flow.tp) * flow.elementBytes(shape));
  const double gathered = static_cast<double>(mostMoved * flow.tp) / std::max(flow.tp - 1, 1);
  return collectiveMicros(cluster, plan::CollectiveKind::AllGather, flow.tp, gathered * rowBytes) +
         rowKernelMicros(cluster, 2 * static_cast<double>(mostRows) * rowBytes);
}

} // namespace

Prediction predict(const Cluster &cluster, const plan::Plan &plan,
                   std::span<const int64_t> shardRows, std::span<const int32_t> sequenceStarts) {
  return predictProgram(cluster, programFor(plan, std::reduce(shardRows.begin(), shardRows.end())),
                        shardRows, sequenceStarts);
}

Prediction predictProgram(const Cluster &cluster, const plan::Plan &program,
                          std::span<const int64_t> shardRows,
                          std::span<const int32_t> sequenceStarts) {
  Prediction prediction{.tokens = std::reduce(shardRows.begin(), shardRows.end()),
                        .isFlowing = program.isFlowing};
  std::vector<int64_t> shards(shardRows.begin(), shardRows.end());
  if (program.isFlowing) {
    shards = plan::evenShards(prediction.tokens, program.tp);
    for (const plan::StandIn &standIn : plan::standInsOf(program)) {
      const double micros =
          reshardMicros(cluster, program, program.tensors[standIn.tensor].shape, shardRows);
      prediction.reshardMicros += micros;
      prediction.backwardMicros += standIn.isOfBackward ? micros : 0;
    }
  }
  for (const plan::Function &function : program.functions) {
    plan::Window first;
    plan::windowsOf(program, function, shards).next(first);
    prediction.functions.push_back(
        {.function = &function,
         .variant = &function.variants[function.variantIndexFor(first.tokens.count)],
         .timing = simulateFunction(cluster, program, function, shards, sequenceStarts)});
  }
  const auto addUp = [&](const std::vector<plan::Call> &calls) {
    double micros = 0;
    for (const plan::Call &call : calls) {
      FunctionPrediction &callee = prediction.functions[call.function];
      ++callee.calls;
      micros += callee.timing.micros;
    }
    return micros;
  };
  const double backwardCallsMicros = addUp(program.backwardCalls);
  prediction.backwardMicros += backwardCallsMicros;
  prediction.totalMicros = addUp(program.calls) + backwardCallsMicros + prediction.reshardMicros;
  return prediction;
}

} // namespace tpo
