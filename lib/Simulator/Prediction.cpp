#include "tpo/Simulator/Prediction.h"

#include "plan/Window.h"

#include <numeric>

namespace tpo {

Prediction predict(const Cluster &cluster, const plan::Plan &plan,
                   std::span<const int64_t> shardRows) {
  Prediction prediction{.tokens = std::reduce(shardRows.begin(), shardRows.end())};
  for (const plan::Function &function : plan.functions) {
    plan::Window first;
    plan::windowsOf(plan, function, shardRows).next(first);
    prediction.functions.push_back(
        {.function = &function,
         .variant = &function.variants[function.variantIndexFor(first.tokens.count)],
         .timing = simulateFunction(cluster, plan, function, shardRows)});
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
  prediction.backwardMicros = addUp(plan.backwardCalls);
  prediction.totalMicros = addUp(plan.calls) + prediction.backwardMicros;
  return prediction;
}

} // namespace tpo
