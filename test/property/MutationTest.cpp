// Breaks compiled plans in one place each, to show that passing the checks means something.
#include "harness/Session.h"
#include "kernels/Kernels.h"
#include "plan/Operands.h"
#include "plan/check/Checker.h"
#include "plan/check/Samples.h"
#include "plan/check/VariantChecker.h"
#include "plan/check/Violation.h"
#include "plan/fusion/Direct.h"
#include "plan/validate/Validate.h"
#include "property/Draw.h"
#include "property/RandomGraph.h"
#include "property/RandomJob.h"
#include "support/Error.h"

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

namespace tpo::property {
namespace {

using namespace plan;

/// A step, and where it is.
struct Site {
  Function *function = nullptr;
  Variant *variant = nullptr;
  int index = 0;

  [[nodiscard]] Step &step() const { return variant->steps[index]; }
  /// Null for an argument.
  [[nodiscard]] Buffer *buffer(View view) const {
    const int64_t local = view.buffer - std::ssize(function->arguments);
    return local < 0 ? nullptr : &variant->buffers[local];
  }
};

Site drawSite(Plan &plan, const std::function<bool(const Site &)> &fits) {
  std::vector<Site> sites;
  for (Function &function : plan.functions)
    for (Variant &variant : function.variants)
      for (int index = 0; index < std::ssize(variant.steps); ++index)
        if (const Site site{&function, &variant, index}; fits(site))
          sites.push_back(site);
  RC_PRE(!sites.empty());
  const Site site = drawFrom(sites);
  RC_LOG() << "mutating step " << site.index << " of " << site.function->name << "\n";
  return site;
}

template <typename Op>
bool is(const Site &site) {
  return std::holds_alternative<Op>(site.step().operation);
}

bool hasRows(const Site &site) { return !is<Signal>(site) && !is<Wait>(site); }

void removeStep(const Site &site) {
  std::vector<Step> &steps = site.variant->steps;
  steps.erase(steps.begin() + site.index);
  for (Step &step : steps) {
    std::erase(step.after, site.index);
    for (int &earlier : step.after)
      earlier -= earlier > site.index ? 1 : 0;
  }
}

bool isValid(const Plan &plan) {
  try {
    validate(plan);
    return true;
  } catch (const Error &) {
    return false;
  }
}

bool isRefused(const Plan &plan) { return !isValid(plan) || checkPlan(plan); }

/// For an edit that can be harmless. What the checks let through must be.
void requireRefusedOrRight(const std::shared_ptr<Plan> &plan) {
  const harness::Batch batch = drawBatch(*plan);
  const bool isAccepted = !isRefused(*plan) && !checkBatch(*plan, batch.shardRows);
  RC_TAG(isAccepted ? "accepted" : "refused");
  if (!isAccepted)
    return;
  harness::Session session(plan, {.deadlineMillis = 20000});
  RC_ASSERT(session.check(batch, session.run(batch)).passes(plan->dtype));
}

/// In f32, where rounding cannot take a narrow gradient past the tolerance.
Plan drawTrainingPlan() {
  Job job = drawOverlappedTrainingJob();
  job.graph = withElement(job.graph, "f32");
  return compileOrDiscard(job);
}

Plan drawInferenceOrTrainingPlan() {
  return drawOneIn(2) ? drawTrainingPlan() : compile(drawOverlappedJob());
}

/// Whether the step adds to the gradient of a weight that the model uses twice. Without such a step
/// a plan can still be whole, though for another model, which only a run can show.
bool addsToATiedWeight(const Plan &plan, const Site &site) {
  const Operands operands = operandsOf(site.step().operation);
  const auto isTied = [&](const std::string &name) {
    int uses = 0;
    for (const GraphNode &node : plan.reference->nodes)
      for (const int operand : node.operands)
        uses += plan.reference->nodes[operand].name == name ? 1 : 0;
    return uses > 1;
  };
  for (const Call &call : plan.backwardCalls)
    for (const Contribution &contribution : operands.contributions)
      if (&plan.functions[call.function] == site.function &&
          std::ranges::any_of(plan.weights[call.weights[contribution.weight]].names, isTied))
        return true;
  return false;
}

RC_GTEST_PROP(Mutant, WithoutAWaitIsRefused, ()) {
  Plan plan = drawInferenceOrTrainingPlan();
  removeStep(drawSite(plan, is<Wait>));
  RC_ASSERT(isRefused(plan));
}

RC_GTEST_PROP(Mutant, WithoutAnyOtherStepIsRefused, ()) {
  Plan plan = drawInferenceOrTrainingPlan();
  removeStep(drawSite(
      plan, [&](const Site &site) { return !is<Wait>(site) && !addsToATiedWeight(plan, site); }));
  RC_ASSERT(isRefused(plan));
}

RC_GTEST_PROP(Mutant, WithoutAnAfterIsRefused, ()) {
  Plan plan = drawInferenceOrTrainingPlan();
  drawSite(plan,
           [](const Site &site) {
             // A GEMM may follow a reduce only so as not to take the SMs from it.
             return std::ranges::any_of(site.step().after, [&](int earlier) {
               const Operation &before = site.variant->steps[earlier].operation;
               return traitsOf(site.step().operation).kind != KernelClass::Gemm ||
                      !(launchOf(kernels::reduceAddNorm, before) ||
                        launchOf(kernels::normGrad, before));
             });
           })
      .step()
      .after.clear();
  RC_ASSERT(isRefused(plan));
}

RC_GTEST_PROP(Mutant, WithAShiftedBlockIsRefused, ()) {
  Plan plan = drawInferenceOrTrainingPlan();
  const Site site = drawSite(plan, hasRows);
  int &block = site.step().rows.block;
  const int shifted = block + (drawOneIn(2) ? 1 : -1);
  // All blocks are block 0, if that is the only one.
  RC_PRE(site.variant->blocks.size() > 1 || block + shifted != Rows::allBlocks);
  block = shifted;
  RC_ASSERT(isRefused(plan));
}

RC_GTEST_PROP(Mutant, WithAnOutputMovedOntoItsInputIsRefused, ()) {
  Plan plan = drawInferenceOrTrainingPlan();
  const Site site = drawSite(plan, [](const Site &site) {
    const Operands operands = operandsOf(site.step().operation);
    return site.step().rows.block == 0 && !operands.reads.empty() && !operands.writes.empty() &&
           site.buffer(operands.reads.front()) && site.buffer(operands.writes.front());
  });
  const Operands operands = operandsOf(site.step().operation);
  const Buffer &input = *site.buffer(operands.reads.front());
  Buffer &output = *site.buffer(operands.writes.front());
  output.arena = input.arena;
  output.offsetBytes = input.offsetBytes;
  RC_ASSERT(isRefused(plan));
}

RC_GTEST_PROP(Mutant, ThatIsProvenFromOneRankPassesOnAll, ()) {
  Plan plan = drawInferenceOrTrainingPlan();
  const Site site =
      drawSite(plan, [](const Site &each) { return each.variant->buffers.size() > 1; });
  Variant &variant = *site.variant;
  const Buffer other = drawFrom(variant.buffers);
  Buffer &moved = variant.buffers[draw(0, std::ssize(variant.buffers) - 1)];
  moved.arena = other.arena;
  moved.offsetBytes = other.offsetBytes + (draw(0, 1) * bufferAlignmentBytes);
  plan.scratchBytes += plan.bytesOf(variant, moved.shape) + bufferAlignmentBytes;
  plan.sharedBytes += plan.bytesOf(variant, moved.shape) + bufferAlignmentBytes;
  if (drawOneIn(4))
    site.step().after.clear();
  if (!isValid(plan))
    return;

  bool isProven = false;
  try {
    const check::VariantChecker checker(plan, *site.function, variant);
    isProven = checker.passesEveryWindow();
    if (isProven)
      for (const auto &shards :
           check::sampleShards(plan.tp, 1, variant.maxTokens, plan.maxShardRows)) {
        Window window;
        WindowCursor(shards, plan.maxShardRows).next(window);
        checker.checkWindow(window);
      }
  } catch (const check::Violation &violation) {
    RC_LOG() << violation.what() << "\n";
    RC_ASSERT(!isProven);
  }
  RC_TAG(isProven ? "proven" : "not proven");
}

bool joinsPrevious(const Site &site) {
  return is<Launch>(site) && std::get<Launch>(site.step().operation).joinsPrevious;
}

RC_GTEST_PROP(Mutant, WithoutSpareSmsIsRefused, ()) {
  Plan plan = compile(drawOverlappedJob("fused"));
  const Site site = drawSite(plan, [](const Site &site) {
    return std::ranges::any_of(fusedGroupsOf(*site.variant), [&](const FusedGroup &group) {
      return group.hasInKernelWaits && group.steps.front() == site.index;
    });
  });
  std::get<Launch>(site.step().operation).spareSms = static_cast<int>(draw(0, leastSpareSms - 1));
  RC_ASSERT(isRefused(plan));
}

RC_GTEST_PROP(Mutant, WithAMemberOnOtherRowsIsRefused, ()) {
  Plan plan = compile(drawOverlappedJob("fused"));
  const Site site = drawSite(plan, joinsPrevious);
  const Rows rows{static_cast<int>(draw(0, std::ssize(site.variant->blocks) - 1)),
                  static_cast<int>(draw(Rows::allShards, plan.tp - 1))};
  RC_PRE(rows != site.step().rows);
  site.step().rows = rows;
  RC_ASSERT(isRefused(plan));
}

RC_GTEST_PROP(Mutant, WithAnEarlyAnnouncementIsRefused, ()) {
  Plan plan = compile(drawOverlappedJob("fused"));
  const Site site = drawSite(plan, [](const Site &site) {
    return is<Send>(site) && site.step().after.size() == 1 &&
           joinsPrevious({site.function, site.variant, site.step().after.front()});
  });
  int &awaited = site.step().after.front();
  for (const FusedGroup &group : fusedGroupsOf(*site.variant))
    if (const auto member = std::ranges::find(group.steps, awaited); member != group.steps.end())
      awaited = *std::prev(member);
  RC_ASSERT(isRefused(plan));
}

RC_GTEST_PROP(Mutant, WithCollectivesOnTwoLanesIsRefused, ()) {
  Plan plan = compile(drawOverlappedJob("direct"));
  const Site site = drawSite(plan, [](const Site &site) {
    return is<Collective>(site) &&
           std::ranges::count_if(site.variant->steps, isDirectCollective, &Step::operation) > 1;
  });
  site.step().lane = maxLanes - 1;
  RC_ASSERT(isRefused(plan));
}

// This is what a device without the fused kernel runs.
RC_GTEST_PROP(Mutant, WithItsGroupsDissolvedIsAccepted, ()) {
  Plan plan = compile(drawOverlappedJob("fused"));
  for (Step &step : drawSite(plan, joinsPrevious).variant->steps)
    if (isGemm(step.operation))
      step.operation = launchOf(gemmOf(step.operation));
  RC_ASSERT(!isRefused(plan));
}

RC_GTEST_PROP(Mutant, WithAGradientSummedOtherwiseIsRefusedOrRight, ()) {
  const auto plan = std::make_shared<Plan>(drawTrainingPlan());
  Gradient &gradient = plan->weights[draw(0, std::ssize(plan->weights) - 1)].gradient;
  gradient = gradient == Gradient::Summed ? Gradient::Local : Gradient::Summed;
  requireRefusedOrRight(plan);
}

RC_GTEST_PROP(Mutant, WithOneFunctionCutDifferentlyIsRefusedOrRight, ()) {
  const auto plan = std::make_shared<Plan>(drawTrainingPlan());
  drawSite(*plan, hasRows).variant->blocks.front() += draw(1, 4);
  requireRefusedOrRight(plan);
}

RC_GTEST_PROP(Mutant, WithAShiftedOffsetIsRefusedOrRight, ()) {
  const auto plan = std::make_shared<Plan>(drawInferenceOrTrainingPlan());
  std::vector<Buffer> &buffers = drawSite(*plan, [](const Site &site) {
                                   return !site.variant->buffers.empty();
                                 }).variant->buffers;
  buffers[draw(0, std::ssize(buffers) - 1)].offsetBytes += draw(-16, 16) * bufferAlignmentBytes;
  requireRefusedOrRight(plan);
}

} // namespace
} // namespace tpo::property
