#include "kernels/reduce_add_norm/SummedInboxes.h"

#include "kernels/reduce_add_norm/ReduceAddNorm.h"
#include "plan/Operands.h"
#include "plan/serial/SerialPlan.h"

namespace tpo::kernels {
namespace {

/// The buffer that a step adds to its inbox's slots, if that is all that it does with them.
std::optional<int> ownAddendOf(const plan::Operation &operation) {
  if (const plan::Launch *launch = launchOf(reduceAddNorm, operation))
    return (*launch)[reduceAddNorm.input].buffer;
  if (const plan::Launch *launch = launchOf(normGrad, operation))
    return (*launch)[normGrad.outputGrad].buffer;
  return std::nullopt;
}

/// NCCL also reads the sender's own rows, which a plan orders before a send only if they are
/// written together with its peers'.
bool canSumInto(const plan::Plan &plan, const plan::Function &function,
                const plan::Variant &variant, const plan::Collective &reduction) {
  return std::ranges::all_of(variant.steps, [&](const plan::Step &step) {
    const plan::Operands operands = operandsOf(step.operation);
    if (operands.inbox == reduction.destination && ownAddendOf(step.operation) != reduction.source)
      return false;
    if (step.rows.shard != plan::Rows::allShards &&
        std::ranges::count(operands.writes, reduction.source, &plan::View::buffer) > 0)
      return false;
    if (const std::optional<plan::Collective> other =
            collectiveOf(function, variant, step, plan.tp))
      return other->destination != reduction.destination || other->source == reduction.source;
    const auto *send = std::get_if<plan::Send>(&step.operation);
    return send == nullptr || send->destination != reduction.destination;
  });
}

} // namespace

std::vector<bool> findSummedInboxes(const plan::Plan &plan, const plan::Function &function,
                                    const plan::Variant &variant) {
  std::vector<bool> isSummed(function.arguments.size() + variant.buffers.size());
  if (plan.isDeterministic)
    return isSummed;
  std::vector<bool> isSeen(isSummed.size());
  for (const plan::Step &step : variant.steps)
    if (const auto whole = collectiveOf(function, variant, step, plan.tp);
        whole && whole->kind != plan::CollectiveKind::AllGather && !isSeen[whole->destination]) {
      isSeen[whole->destination] = true;
      isSummed[whole->destination] = canSumInto(plan, function, variant, *whole);
    }
  return isSummed;
}

} // namespace tpo::kernels
