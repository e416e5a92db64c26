// What happens when a bug in the compiler spoils a schedule.
#include "plan/check/Checker.h"
#include "property/Compile.h"

#include <gmock/gmock.h>

#include <set>

namespace tpo::property {
namespace {

/// Large enough that overlap wins.
Job wideMlp() {
  return {.graph = R"(!h = tensor<?x8192xbf16>
          !i = tensor<?x28672xbf16>
          func.func @main(%x: !h) -> !h {
            %up = tpo.parameter "up" : tensor<28672x8192xbf16>
            %down = tpo.parameter "down" : tensor<8192x28672xbf16>
            %0 = tpo.linear %x, %up : !h, tensor<28672x8192xbf16> -> !i
            %1 = tpo.linear %0, %down : !i, tensor<8192x28672xbf16> -> !h
            return %1 : !h
          })",
          .tp = 4,
          .maxTokens = 2048,
          .cluster = "h100-sxm",
          .strategy = "auto"};
}

std::set<std::string> strategiesOf(const plan::Plan &plan) {
  std::set<std::string> strategies;
  for (const plan::Function &function : plan.functions)
    for (const plan::Variant &variant : function.variants)
      strategies.insert(variant.strategy);
  return strategies;
}

TEST(InternalError, AutoDropsWhatTheCheckerRejects) {
  for (const bool isTraining : {false, true}) {
    Job job = wideMlp();
    job.isTraining = isTraining;
    const std::string best = compile(job).functions.back().variants.back().strategy;
    ASSERT_NE(best, "serial");

    job.spoiledStrategies = {best};
    std::string messages;
    const plan::Plan plan = compile(job, &messages);
    EXPECT_FALSE(plan::checkPlan(plan).has_value());
    EXPECT_FALSE(strategiesOf(plan).contains(best));
    EXPECT_NE(plan.functions.back().variants.back().strategy, "serial");
    EXPECT_THAT(messages,
                testing::ContainsRegex("internal error: the checker rejects the schedule '" + best +
                                       "[^']*', so the next best takes its place; please report "
                                       "this bug, with the command and the model: function "));
  }
}

TEST(InternalError, SerialIsLeftWhenAllOverlapIsRejected) {
  Job job = wideMlp();
  // A direct schedule of one block has one lane, and so nothing to spoil.
  job.cluster = "h100-pcie";
  job.spoiledStrategies = {"chunked", "pipelined", "fused"};
  std::string messages;
  EXPECT_THAT(strategiesOf(compile(job, &messages)), testing::ElementsAre("serial"));
}

TEST(InternalError, WhatWasAskedForIsNotReplaced) {
  Job forced = wideMlp();
  forced.strategy = "chunked";
  Job byHand = wideMlp();
  byHand.schedules = "[#tpo.schedule<chunked, up_to = 2048>]";
  for (Job job : {forced, byHand}) {
    job.spoiledStrategies = {"chunked"};
    std::string messages;
    EXPECT_THAT(
        [&] { compile(job, &messages); },
        testing::ThrowsMessage<Error>(testing::StartsWith(
            "internal error: the checker rejects the schedule 'chunked'; try another "
            "strategy; please report this bug, with the command and the model: function ")));
  }
}

} // namespace
} // namespace tpo::property
