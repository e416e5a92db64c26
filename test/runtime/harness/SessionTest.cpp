#include "harness/Session.h"

#include "api/Handles.h"
#include "harness/check/Reach.h"
#include "plan/validate/Validate.h"
#include "runtime/plan/TrainingExample.h"

namespace tpo::harness {
namespace {

namespace example = plan::example;
using enum plan::DType;
using testing::HasSubstr;

std::shared_ptr<const plan::Plan> share(plan::Plan plan) {
  validate(plan);
  return std::make_shared<const plan::Plan>(std::move(plan));
}

Verdict runAndCheck(const plan::Plan &plan, const Batch &batch = {{40, 3, 17}}) {
  Session session(share(plan));
  return session.check(batch, session.run(batch));
}

TEST(Session, AgreesWithTheReferenceOnBatchesInAnyOrder) {
  const Batch batches[] = {{{64}},
                           {{}},
                           {{1}},
                           {{0, 5, 0, 30, 0}, {0, 33, 2}},
                           {{2, 1}, {0, 0, 3}},
                           {{0}},
                           {{20, 44}, {64, 0, 0}}};
  for (const plan::DType dtype : {F32, BF16, F16}) {
    plan::Plan plan = example::makePlan(3);
    plan.dtype = dtype;
    Session session(share(plan));
    for (const Batch &batch : batches) {
      const Verdict verdict = session.check(batch, session.run(batch));
      EXPECT_TRUE(verdict.passes(dtype))
          << batch.tokens() << " tokens: " << verdict.comparison.relativeError;
    }
  }
}

TEST(Session, CallsBackToBackKeepTheirOwnOutputs) {
  Session session(share(example::makePlan()));
  const Batch batches[] = {{{64}}, {{3, 2}}, {.lengths = {64}, .number = 1}};
  const auto outcomes = session.runBackToBack(batches);
  for (size_t call = 0; call < std::size(batches); ++call) {
    Output output;
    for (const Outcome &outcome : outcomes[call])
      output.push_back(outcome.outputs.front());
    EXPECT_TRUE(output == session.run(batches[call]).front()) << call;
  }
}

TEST(Session, ValuesDependOnTheSeedAndTheBatchButNotOnTheRanks) {
  const auto outputOf = [](int tp, uint64_t seed, int64_t number) {
    Session session(share(example::makePlan(tp)), {.seed = seed});
    return assemble(session.run({.lengths = {9}, .number = number}).front()).values;
  };
  const auto isSame = testing::Pointwise(testing::FloatNear(1e-4F), outputOf(2, 0, 0));
  EXPECT_THAT(outputOf(6, 0, 0), isSame);
  EXPECT_THAT(outputOf(2, 1, 0), testing::Not(isSame));
  EXPECT_THAT(outputOf(2, 0, 1), testing::Not(isSame));
}

TEST(Session, EveryOpMattersEvenAtTheLooseTolerance) {
  using Edit = std::function<void(std::vector<plan::GraphNode> &)>;
  const std::pair<const char *, Edit> edits[] = {
      {"epsilon", [](auto &nodes) { nodes[2].epsilon = 0.5; }},
      {"head norm", [](auto &nodes) { nodes[11].operands = {6}; }},
      {"rotary base", [](auto &nodes) { nodes[12].rotaryBase = 10; }},
      {"window", [](auto &nodes) { nodes[13].window = 15; }},
      {"activation", [](auto &nodes) { nodes[14].function = plan::Activation::Relu; }},
      {"bias", [](auto &nodes) { nodes[19].operands = {16, 0}; }}};
  for (const auto &[name, edit] : edits) {
    plan::Plan plan = example::makePlan();
    edit(plan.reference->nodes);
    EXPECT_FALSE(runAndCheck(plan).passes(BF16)) << name;
  }
}

TEST(Session, RowsThatNoStepWritesAreNaN) {
  plan::Plan plan = example::makePlan();
  example::variantOf(plan, example::reduce, example::pipelined).steps.pop_back();
  EXPECT_TRUE(std::isinf(runAndCheck(plan).comparison.relativeError));
}

TEST(Session, PoisonsAllThatABatchWritesInASharedArenaAndLittleElse) {
  constexpr int tp = 4;
  constexpr std::byte mark{0x5A};
  std::vector<std::span<std::byte>> arenas(tp);
  const auto createGroup = [&](const tpo_group_options_t *options, tpo_group_t **group) {
    const tpo_status_t status = tpo_group_create(options, group);
    arenas[options->rank] = (*group)->group->transport->sharedArena();
    return status;
  };
  const auto plan = share(example::makePlan(tp));
  Session session(plan, {.createGroup = createGroup});
  for (const Batch &batch : {Batch{{5}}, Batch{{9}, {0, 7, 0, 2}}}) {
    for (const std::span<std::byte> arena : arenas)
      std::ranges::fill(arena, mark);
    session.run(batch);
    for (const std::span<std::byte> arena : arenas) {
      EXPECT_GT(std::ranges::count(arena, mark), std::ssize(arena) / 4);
      for (const plan::Range bytes : reachOf(*plan, plan::Arena::Shared, batch)) {
        const std::span<std::byte> reached = arena.subspan(bytes.begin, bytes.count);
        EXPECT_TRUE(std::ranges::search_n(reached, sizeof(float), mark).empty());
        std::ranges::fill(reached, mark);
      }
      EXPECT_EQ(std::ranges::count(arena, mark), std::ssize(arena));
    }
  }
}

TEST(Session, AccumulatesTheGradientsOfCallsThatAreAllInFlight) {
  const auto plan = share(plan::training::makePlan());
  Session session(plan);
  const Batch batches[] = {{{40, 24}}, {{3}, {0, 3, 0, 0}, 1}, {{0}}, {{1, 17, 2}, {}, 2}};
  std::vector<HostMatrix> sums;
  for (const Batch &batch : batches)
    EXPECT_TRUE(session.check(batch, session.run(batch), &sums).passes(F32));
  EXPECT_FALSE(compareGradients(*plan, session.gradients(), sums).passes(BF16));

  session.zeroGradients();
  session.runBackToBack(batches);
  EXPECT_TRUE(compareGradients(*plan, session.gradients(), sums).passes(F32));
}

TEST(Session, NoticesAWrongCopyOfEveryGradient) {
  const auto plan = share(plan::training::makePlan());
  Session session(plan);
  const Batch batch{{20, 9}};
  const std::vector<Output> right = session.run(batch);
  const std::vector<Parameter> parameters = trainedParametersOf(*plan);
  for (size_t index = 0; index < parameters.size(); ++index) {
    std::vector<Output> results = right;
    std::ranges::fill(results[resultTensorsOf(*plan).size() + index][1].bytes, std::byte{0});
    const Comparison comparison = session.check(batch, results).comparison;
    EXPECT_FALSE(comparison.passes(BF16)) << parameters[index].name;
    EXPECT_EQ(comparison.worstTensor, plan::gradientName(parameters[index].name));
  }
}

TEST(Session, NoticesOneBitThatARerunChanges) {
  Session session(share(example::makePlan()));
  const Batch batch{{12}};
  std::vector<Output> outputs = session.run(batch);
  outputs[0][2].bytes[0] ^= std::byte{1};
  const Verdict verdict = session.check(batch, outputs);
  EXPECT_TRUE(verdict.comparison.passes(F32));
  EXPECT_FALSE(verdict.passes(F32));
}

TEST(Session, ReportsTheRankThatFailedToJoinInsteadOfWaitingForIt) {
  const auto createGroup = [](const tpo_group_options_t *options, tpo_group_t **group) {
    return tpo_group_create(options->rank == 2 ? nullptr : options, group);
  };
  EXPECT_EQ(example::errorOf(
                [&] { Session session(share(example::makePlan()), {.createGroup = createGroup}); }),
            "argument 'options' is null");
}

TEST(Session, StaysUsableAfterABadBatch) {
  Session session(share(example::makePlan()));
  EXPECT_THAT(example::errorOf([&] { session.run({{65}}); }), HasSubstr("capacity of 64"));
  const Batch batch{{64}};
  EXPECT_TRUE(session.check(batch, session.run(batch)).passes(F32));
}

} // namespace
} // namespace tpo::harness
