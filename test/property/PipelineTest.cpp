#include "harness/Session.h"
#include "plan/check/Checker.h"
#include "plan/check/VariantChecker.h"
#include "plan/fusion/Fusion.h"
#include "plan/json/PlanJson.h"
#include "property/Draw.h"
#include "property/RandomGraph.h"
#include "property/RandomJob.h"

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>
#include <regex>

namespace tpo::property {
namespace {

RC_GTEST_PROP(CompiledPlan, PassesTheCheckerOnAnyShards, ()) {
  const plan::Plan plan = compileOrDiscard(drawJob(/*largestCapacity=*/20000));
  // Without the proof, loading would replay every rank, in time that grows with the square of tp.
  for (const plan::Function &function : plan.functions)
    for (const plan::Variant &variant : function.variants)
      RC_ASSERT(plan::check::VariantChecker(plan, function, variant).passesEveryWindow());
  for (int batch = 0; batch < 8; ++batch)
    if (const auto fault = plan::checkBatch(plan, drawBatch(plan).shardRows))
      RC_FAIL(fault->message);
}

RC_GTEST_PROP(CompiledPlan, PassesTheCheckerAtRealSizes, ()) {
  const plan::Plan plan = compileOrDiscard(drawRealJob());
  if (const auto fault = plan::checkBatch(plan, drawBatch(plan).shardRows))
    RC_FAIL(fault->message);
}

RC_GTEST_PROP(CompiledPlan, SurvivesJson, ()) {
  const plan::Plan plan = compileOrDiscard(drawJob(/*largestCapacity=*/20000));
  const bool isEqual = plan::parsePlan(plan::toJson(plan)) == plan;
  RC_ASSERT(isEqual);
}

RC_GTEST_PROP(CompiledPlan, MatchesTheReferenceOnTheCpu, ()) {
  Job job = drawJob(/*largestCapacity=*/150);
  // Only in f32 are such narrow gradients always within the fixed tolerance.
  if (job.isTraining)
    job.graph = withElement(job.graph, "f32");
  // A norm of one feature has one weight, whose gradient cancels under a later norm: the
  // reference's own rounding then exceeds that tolerance. The next test covers such graphs.
  static const std::regex normOfOne("rms_norm.*tensor<1x!element>");
  RC_PRE(!job.isTraining || !std::regex_search(job.graph, normOfOne));
  const auto plan = std::make_shared<const plan::Plan>(compileOrDiscard(job));
  harness::Session session(plan, {.deadlineMillis = 20000});
  for (int count = 0; count < 2; ++count) {
    const harness::Batch batch = drawBatch(*plan);
    const harness::Verdict verdict = session.check(batch, session.run(batch));
    RC_LOG() << "the worst tensor is " << verdict.comparison.worstTensor << "\n";
    RC_ASSERT(verdict.comparison.relativeError <= harness::toleranceOf(plan->dtype));
    RC_ASSERT(verdict.passes(plan->dtype));
  }
}

RC_GTEST_PROP(CompiledPlan, PassesTheCheckWithGradientsInBf16, ()) {
  Job job = drawJob(/*largestCapacity=*/150);
  job.graph = withElement(job.graph, "bf16");
  job.isTraining = job.isSequenceParallel = true;
  const auto plan = std::make_shared<const plan::Plan>(compileOrDiscard(job));
  harness::Session session(plan, {.deadlineMillis = 20000});
  const harness::Batch batch = drawBatch(*plan);
  const harness::Verdict verdict = session.check(batch, session.run(batch));
  if (const harness::Suspect *mismatch = verdict.findMismatch(plan->dtype))
    RC_FAIL(concat(mismatch->found.worstTensor, " is off by ", mismatch->excess(plan->dtype),
                   " tolerances"));
}

RC_GTEST_PROP(CompiledPlan, FlowsAndMatchesTheReference, ()) {
  Job job = drawOneIn(2) ? drawOverlappedJob() : drawOverlappedTrainingJob();
  job.graph = withElement(job.graph, "f32");
  job.flows = true;
  RC_PRE(job.graph.find("tpo.attention") != std::string::npos);
  const auto plan =
      std::make_shared<const plan::Plan>(plan::parsePlan(plan::toJson(compileOrDiscard(job))));
  RC_ASSERT(plan->flows.size() == 1U);
  harness::Session session(plan, {.deadlineMillis = 20000});
  const harness::Batch batch = drawBatch(*plan);
  RC_ASSERT(session.check(batch, session.run(batch)).passes(plan->dtype));
}

RC_GTEST_PROP(CompiledPlan, FusesEveryRegionOfADecoder, ()) {
  const plan::Plan plan = compile(drawOverlappedJob("fused"));
  for (const plan::Function &function : plan.functions)
    RC_ASSERT(fusedGroupsOf(function.variants.front()).empty() != function.isRowWise());
}

} // namespace
} // namespace tpo::property
