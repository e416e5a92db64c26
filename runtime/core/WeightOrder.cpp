#include "core/WeightOrder.h"

namespace tpo::runtime {

WeightOrder::WeightOrder(const plan::Plan &plan, int rank) : successors(plan.weights.size()) {
  std::optional<int> previous;
  for (const plan::Call &call : plan.calls)
    // The order matters with few rows, which the first variant serves.
    for (const plan::Step &step : plan.functions[call.function].variants.front().steps) {
      const auto *gemm = std::get_if<plan::Gemm>(&step.operation);
      if (!gemm || call.weights[gemm->weight] == previous)
        continue;
      const int index = call.weights[gemm->weight];
      const plan::WeightShape &shape = plan.weights[index].shape;
      const int64_t elements = shape.rowsOn(rank, plan.tp) * shape.columns.on(rank, plan.tp).count;
      if (previous)
        successors[*previous] = {index, static_cast<size_t>(elements * byteSize(plan.dtype))};
      previous = index;
    }
}

} // namespace tpo::runtime
