#include "plan/check/Checker.h"

#include "plan/check/Samples.h"
#include "plan/check/VariantChecker.h"
#include "plan/check/Violation.h"
#include "plan/flow/Flow.h"
#include "plan/serial/SerialPlan.h"

#include <numeric>

namespace tpo::plan {
namespace {

using Shards = std::span<const int64_t>;

std::string describeShards(Shards shardRows) {
  std::string text;
  for (const int64_t rows : shardRows)
    text += concat(text.empty() ? "" : ",", rows);
  return text;
}

/// A window, and the batch that it is a part of.
struct Trial {
  Shards batch;
  Window window;
};

/// A replay takes time in proportion to the square of tp.
enum class Replays { Always, UnlessProven };

std::optional<Fault> checkVariant(const Plan &plan, size_t functionIndex, size_t variantIndex,
                                  std::span<const Trial> trials, Replays replays) {
  const Function &function = plan.functions[functionIndex];
  const Variant &variant = function.variants[variantIndex];
  const Trial *current = nullptr;
  try {
    const check::VariantChecker checker(plan, function, variant);
    if (replays == Replays::UnlessProven && checker.passesEveryWindow())
      trials = {};
    for (const Trial &trial : trials) {
      current = &trial;
      checker.checkWindow(trial.window);
    }
    current = nullptr;
    // Last, because a missing wait is better reported at the step that needed it.
    checker.checkCallBoundaries();
    checker.checkGradients();
    checker.checkRowCounts();
    return std::nullopt;
  } catch (const check::Violation &violation) {
    std::string message = concat("function ", function.name, ", variant ", variantIndex);
    if (violation.step != check::Violation::noStep)
      message += ", " + check::describeStep(variant, violation.step);
    message += concat(": ", violation.what());
    if (current != nullptr)
      message += concat(" (with shards ", describeShards(current->batch), ")");
    return Fault{message, static_cast<int>(functionIndex), static_cast<int>(variantIndex),
                 violation.step, violation.otherStep};
  }
}

bool fits(const Plan &plan, Shards shardRows) {
  const auto isPossible = [&](int64_t rows) { return rows >= 0 && rows <= plan.maxTokens; };
  return std::ssize(shardRows) == plan.tp && std::ranges::all_of(shardRows, isPossible) &&
         std::accumulate(shardRows.begin(), shardRows.end(), int64_t{0}) <= plan.maxTokens;
}

} // namespace

std::optional<Fault> checkBatch(const Plan &plan, Shards shardRows) {
  if (!fits(plan, shardRows))
    return Fault{concat("shards ", describeShards(shardRows), " are not a batch of up to ",
                        plan.maxTokens, " tokens on ", plan.tp, " ranks")};
  for (size_t index = 0; index < plan.functions.size(); ++index) {
    const Function &function = plan.functions[index];
    WindowCursor cursor = windowsOf(plan, function, shardRows);
    for (Trial trial{shardRows}; cursor.next(trial.window);)
      if (auto fault =
              checkVariant(plan, index, function.variantIndexFor(trial.window.tokens.count),
                           {&trial, 1}, Replays::Always))
        return fault;
  }
  const int64_t tokens = std::reduce(shardRows.begin(), shardRows.end());
  if (const Plan &program = programFor(plan, tokens); &program != &plan)
    if (const std::optional<Fault> fault = checkBatch(program, evenShards(tokens, plan.tp)))
      return fault->inFlow();
  return std::nullopt;
}

std::optional<Fault> checkPlan(const Plan &plan) {
  for (size_t index = 0; index < plan.functions.size(); ++index) {
    const Function &function = plan.functions[index];
    const int64_t maxShardRows = function.isRowWise() ? plan.maxShardRows : plan.maxTokens;
    int64_t fewestTokens = 1;
    for (size_t variant = 0; variant < function.variants.size(); ++variant) {
      const int64_t mostTokens = function.variants[variant].maxTokens;
      const auto batches = check::sampleShards(plan.tp, fewestTokens, mostTokens, maxShardRows);
      std::vector<Trial> trials;
      for (const Shards batch : batches)
        WindowCursor(batch, maxShardRows).next(trials.emplace_back(Trial{batch}).window);
      if (auto fault = checkVariant(plan, index, variant, trials, Replays::UnlessProven))
        return fault;
      fewestTokens = mostTokens + 1;
    }
  }
  for (const Plan &flow : plan.flows)
    if (const std::optional<Fault> fault = checkPlan(flow))
      return fault->inFlow();
  if (const std::optional<Plan> serial = serialPlanOf(plan))
    if (const std::optional<Fault> fault = checkPlan(*serial))
      return Fault{"in the serial schedule, " + fault->message};
  return std::nullopt;
}

} // namespace tpo::plan
