// The two passes of the hand-written training plan. One rank is held to finite differences, and
// every other case to that one rank.
#include "runtime/plan/TrainingExample.h"
#include "runtime/training/Ranks.h"

#include <array>
#include <cmath>
#include <numeric>

namespace tpo::test {
namespace {

namespace model = plan::training;
using Lengths = std::vector<int64_t>;
using testing::Each;
using testing::ElementsAre;
using testing::FieldsAre;
using testing::HasSubstr;
using testing::IsNan;
using testing::StrEq;

/// A micro-batch, and all that each rank keeps from its forward to its backward.
struct MicroBatch {
  struct OnRank {
    Floats prompt;
    Floats promptGrad;
    Floats loss = {NAN, NAN};
    Arena saved;
  };

  MicroBatch(Lengths sequences, Lengths shardRows = {})
      : lengths(std::move(sequences)), shards(std::move(shardRows)) {
    const int64_t tokens = std::reduce(lengths.begin(), lengths.end());
    for (int64_t token = 0; token < tokens; ++token) {
      ids.push_back(static_cast<int32_t>(((token * token) + tokens) % model::vocabulary));
      labels.push_back(token % 5 == 3
                           ? plan::ignoredLabel
                           : static_cast<int32_t>((7 * token + tokens) % model::vocabulary));
    }
    prompt = randomFloats(tokens * model::hidden, tokens, 0.5F);
  }

  [[nodiscard]] tpo_batch_t view() const {
    return {sizeof(tpo_batch_t), lengths.data(), std::ssize(lengths),
            shards.empty() ? nullptr : shards.data()};
  }

  void deal(const Ranks &ranks) {
    const auto tp = static_cast<int>(ranks.members.size());
    const tpo_batch_t batch = view();
    onRanks.clear();
    auto next = prompt.begin();
    for (int rank = 0; rank < tp; ++rank) {
      const int64_t rows =
          shards.empty() ? plan::evenShare(std::ssize(ids), tp, rank).count : shards[rank];
      int64_t savedBytes = 0;
      require(tpo_plan_get_saved_bytes(ranks.plan, rank, &batch, &savedBytes));
      onRanks.push_back({.prompt = Floats(next, next + (rows * model::hidden)),
                         .promptGrad = Floats(rows * model::hidden, NAN),
                         .saved = Arena(savedBytes)});
      next += rows * model::hidden;
    }
  }

  tpo_status_t forward(Rank &rank) {
    OnRank &own = onRanks[rank.index];
    const std::array<const void *, 3> inputs{ids.data(), labels.data(), own.prompt.data()};
    void *loss = own.loss.data();
    const tpo_batch_t batch = view();
    const tpo_tensors_t tensors = rank.tensors(inputs.data(), &loss);
    return tpo_executable_forward(rank.executable, &batch, &tensors, own.saved.data(),
                                  own.saved.bytes, nullptr);
  }

  /// It leaves out the prompt and the loss, which this plan's backward does not read.
  tpo_status_t backward(Rank &rank, float scale = 1) {
    OnRank &own = onRanks[rank.index];
    rank.scratch = Arena(rank.scratch.bytes);
    const std::array<const void *, 3> inputs{ids.data(), labels.data(), nullptr};
    const Floats lossGrad{scale, NAN};
    const void *given = lossGrad.data();
    void *owed = own.promptGrad.data();
    const tpo_batch_t batch = view();
    const tpo_tensors_t tensors = rank.tensors(inputs.data(), nullptr);
    const tpo_gradients_t gradients{sizeof(gradients), &given, &owed, rank.gradientPointers.data()};
    return tpo_executable_backward(rank.executable, &batch, &tensors, &gradients, own.saved.data(),
                                   own.saved.bytes, nullptr);
  }

  float lossOn(Ranks &ranks) {
    deal(ranks);
    ranks.onEach([&](Rank &rank) { require(forward(rank)); });
    return onRanks.front().loss.front();
  }

  void train(Ranks &ranks, float scale = 1) {
    lossOn(ranks);
    ranks.onEach([&](Rank &rank) { require(backward(rank, scale)); });
  }

  [[nodiscard]] Floats promptGrad() const {
    Floats all;
    for (const OnRank &each : onRanks)
      all.insert(all.end(), each.promptGrad.begin(), each.promptGrad.end());
    return all;
  }

  Lengths lengths;
  Lengths shards;
  std::vector<int32_t> ids;
  std::vector<int32_t> labels;
  Floats prompt;
  std::vector<OnRank> onRanks;
};

double dot(const Floats &left, const Floats &right) {
  return std::inner_product(left.begin(), left.end(), right.begin(), 0.0);
}

Floats plus(Floats values, double factor, const Floats &direction) {
  for (size_t index = 0; index < values.size(); ++index)
    values[index] += static_cast<float>(factor * direction[index]);
  return values;
}

void expectClose(const Floats &actual, const Floats &expected, const std::string &name) {
  ASSERT_EQ(actual.size(), expected.size()) << name;
  const Floats error = plus(actual, -1, expected);
  EXPECT_LT(std::sqrt(dot(error, error) / dot(expected, expected)), 1e-5) << name;
}

void expectClose(const Parameters &actual, const Parameters &expected) {
  for (const auto &[name, values] : expected)
    expectClose(actual.at(name), values, name);
}

class Training : public testing::Test {
protected:
  /// The sum of each batch's gradients, computed by itself on one rank.
  [[nodiscard]] Parameters gradientsOf(const std::vector<Lengths> &batches, float scale = 1) const {
    Parameters sum;
    for (const Lengths &lengths : batches) {
      Ranks alone(model::makePlan(1), parameters);
      MicroBatch(lengths).train(alone);
      for (const auto &[name, gradient] : alone.gradients())
        sum[name] = plus(sum.try_emplace(name, gradient.size()).first->second, scale, gradient);
    }
    return sum;
  }

  plan::Plan plan = model::makePlan();
  const Parameters parameters = randomParameters(plan, 1);
};

TEST_F(Training, GradientsAreTheSlopesOfTheLoss) {
  Ranks alone(model::makePlan(1), parameters);
  MicroBatch batch({19, 1, 6});
  batch.train(alone);
  const auto expectSlope = [](const std::string &name, const Floats &gradient, auto &&lossAfter) {
    constexpr double step = 5e-3;
    const double length = std::sqrt(dot(gradient, gradient));
    // A random part keeps a gradient that has lost some of its elements from passing.
    const Floats direction = plus(randomFloats(gradient.size(), 9, 0.1F), 1 / length, gradient);
    const double slope = (lossAfter(step, direction) - lossAfter(-step, direction)) / (2 * step);
    EXPECT_NEAR(slope / dot(gradient, direction), 1, 5e-3) << name;
  };
  const Floats prompt = batch.prompt;
  expectSlope("prompt", batch.promptGrad(), [&](double step, const Floats &direction) {
    batch.prompt = plus(prompt, step, direction);
    return batch.lossOn(alone);
  });
  batch.prompt = prompt;
  for (const auto &[name, gradient] : alone.gradients())
    expectSlope(name, gradient, [&](double step, const Floats &direction) {
      Parameters moved = parameters;
      moved[name] = plus(moved[name], step, direction);
      alone.load(moved);
      return batch.lossOn(alone);
    });
}

TEST_F(Training, AnyShardsGiveWhatOneRankDoes) {
  const Lengths lengths{30, 0, 1, 14};
  Ranks alone(model::makePlan(1), parameters);
  MicroBatch expected(lengths);
  expected.train(alone);
  for (const Lengths &shards : {Lengths{23, 22}, {0, 45}, {12, 11, 11, 11}, {2, 40, 0, 3}}) {
    SCOPED_TRACE(testing::PrintToString(shards));
    Ranks ranks(model::makePlan(static_cast<int>(shards.size())), parameters);
    MicroBatch batch(lengths, shards);
    batch.train(ranks);
    for (const MicroBatch::OnRank &each : batch.onRanks)
      EXPECT_THAT(each.loss,
                  ElementsAre(testing::FloatNear(expected.onRanks[0].loss[0], 1e-3F), 36));
    expectClose(batch.promptGrad(), expected.promptGrad(), "prompt");
    expectClose(ranks.gradients(), alone.gradients());
  }
}

TEST_F(Training, FourForwardsAwaitTheirBackwards) {
  const std::vector<Lengths> lengths{{40, 24}, {3}, {9, 9, 11}, {1, 47}};
  Ranks ranks(plan, parameters);
  std::vector<MicroBatch> batches(lengths.begin(), lengths.end());
  for (MicroBatch &batch : batches)
    batch.deal(ranks);
  EXPECT_LT(batches[1].onRanks[0].saved.bytes * 4, batches[0].onRanks[0].saved.bytes);
  ranks.onEach([&](Rank &rank) {
    for (MicroBatch &batch : batches)
      require(batch.forward(rank));
    for (const int index : {2, 0, 3, 1})
      require(batches[index].backward(rank, 0.25F));
  });
  expectClose(ranks.gradients(), gradientsOf(lengths, 0.25F));
}

TEST_F(Training, EveryBackwardLeavesTheSumSoFar) {
  Ranks ranks(plan, parameters);
  std::vector<Lengths> done;
  for (const Lengths &lengths : {Lengths{17}, {2}, {5, 20}}) {
    MicroBatch(lengths).train(ranks);
    done.push_back(lengths);
    expectClose(ranks.gradients(), gradientsOf(done));
  }
}

TEST_F(Training, SumsMoreThanTheArenasHoldInSeveralRounds) {
  const auto makePlan = [](int tp) {
    plan::Plan plan = model::makePlan(tp);
    plan.reference.reset();
    plan::WeightShape &table = plan.weights[model::Positions].shape;
    // 2.5 MiB, where a round takes 1.
    table.parts[0].size = 81920;
    for (plan::Function &function : plan.functions)
      function.weights[model::Positions] = table;
    plan.scratchBytes = std::max(plan.scratchBytes, gradientSumBytes(plan).scratch);
    plan.sharedBytes = std::max(plan.sharedBytes, gradientSumBytes(plan).shared);
    return plan;
  };
  const Parameters large = randomParameters(makePlan(1), 1);
  Ranks alone(makePlan(1), large);
  Ranks ranks(makePlan(2), large);
  // As if from earlier batches, so that every row of the table has something to lose.
  const Floats earlier = randomFloats(large.at("positions").size(), 3, 0.01F);
  for (Ranks *each : {&alone, &ranks}) {
    for (Rank &rank : each->members)
      std::ranges::copy(earlier, rank.gradients[model::Positions].begin());
    MicroBatch({5, 20}).train(*each);
  }
  expectClose(ranks.gradients(), alone.gradients());
}

TEST_F(Training, ARerunGivesTheSameBits) {
  std::array<Parameters, 2> runs;
  for (Parameters &gradients : runs) {
    Ranks ranks(plan, parameters);
    MicroBatch({33, 20}).train(ranks);
    gradients = ranks.gradients();
  }
  EXPECT_EQ(runs[0], runs[1]);
}

TEST_F(Training, FrozenNormsNeedNoGradient) {
  Parameters expected = gradientsOf({{21}});
  for (const int weight : {model::NormWeight, model::QueryNorm}) {
    plan.weights[weight].gradient = plan::Gradient::None;
    expected.erase(plan.weights[weight].names.front());
  }
  Ranks ranks(plan, parameters);
  EXPECT_EQ(ranks.members[0].gradientPointers[model::NormWeight], nullptr);
  MicroBatch({21}).train(ranks);
  expectClose(ranks.gradients(), expected);
}

TEST_F(Training, NoLabelsOrNoTokensAddNothing) {
  Ranks ranks(plan, parameters);
  MicroBatch({12}).train(ranks);
  const Parameters before = ranks.gradients();
  for (MicroBatch batch : {MicroBatch({9}), MicroBatch({0, 0})}) {
    std::ranges::fill(batch.labels, plan::ignoredLabel);
    batch.train(ranks);
    EXPECT_THAT(batch.onRanks.back().loss, ElementsAre(0, 0));
    EXPECT_THAT(batch.promptGrad(), Each(0));
    EXPECT_EQ(ranks.gradients(), before);
  }
}

TEST_F(Training, AnIdOutsideTheVocabularyGivesNaN) {
  Ranks ranks(plan, parameters);
  for (const int32_t id : {int32_t{model::vocabulary}, -1, INT32_MAX})
    for (const auto member : {&MicroBatch::ids, &MicroBatch::labels}) {
      MicroBatch batch({6});
      (batch.*member)[2] = id;
      batch.train(ranks);
      EXPECT_THAT(batch.onRanks.back().loss.front(), IsNan()) << id;
    }
}

TEST_F(Training, ABadArgumentIsNamedAndBreaksNothing) {
  Ranks alone(model::makePlan(1), parameters);
  Rank &rank = alone.members.front();
  const auto expectRefused = [](tpo_status_t status, const char *cause) {
    EXPECT_EQ(status, TPO_INVALID_ARGUMENT);
    EXPECT_THAT(tpo_last_error(), HasSubstr(cause));
  };
  MicroBatch batch({21});
  batch.deal(alone);
  --batch.onRanks[0].saved.bytes;
  expectRefused(batch.forward(rank), "; ask tpo_plan_get_saved_bytes for each batch");
  expectRefused(batch.backward(rank), "the saved memory has ");

  batch.deal(alone);
  float *gradient = std::exchange(rank.gradientPointers[model::Out], nullptr);
  expectRefused(batch.backward(rank), "the gradient of weight 'out' is null");
  rank.gradientPointers[model::Out] = gradient;

  batch.lengths = {3, model::positions + 1};
  expectRefused(batch.forward(rank),
                "sequence 1, of 49 tokens from position 0, leaves the model's 48 positions");

  batch.lengths = {21};
  const tpo_batch_t view = batch.view();
  const tpo_tensors_t tensors = rank.tensors(nullptr, nullptr);
  expectRefused(tpo_executable_launch(rank.executable, &view, &tensors, nullptr),
                "the plan is for training; call tpo_executable_forward");
  EXPECT_EQ(tpo_executable_set_attention(
                rank.executable, [](void *, const tpo_attention_call_t *) { return 0; }, nullptr),
            TPO_UNSUPPORTED);

  batch.train(alone);
  expectClose(alone.gradients(), gradientsOf({{21}}));
}

TEST_F(Training, ABackwardThatLosesAPeerLeavesNoGradientToTrust) {
  Ranks ranks(model::makePlan(2), parameters);
  MicroBatch batch({10});
  batch.lossOn(ranks);
  tpo_executable_destroy(std::exchange(ranks.members[1].executable, nullptr));
  tpo_group_destroy(std::exchange(ranks.members[1].group, nullptr));
  std::ranges::fill(batch.onRanks[0].promptGrad, 0);
  EXPECT_EQ(batch.backward(ranks.members[0]), TPO_TIMEOUT);
  EXPECT_THAT(batch.onRanks[0].promptGrad, Each(IsNan()));
  EXPECT_THAT(ranks.members[0].gradients, Each(Each(IsNan())));
}

TEST_F(Training, ThePlanDescribesItself) {
  const Ranks ranks(plan, parameters);
  tpo_plan_info_t info{sizeof(info)};
  require(tpo_plan_get_info(ranks.plan, &info));
  EXPECT_THAT(std::tie(info.is_training, info.input_count, info.output_gradient_count,
                       info.input_gradient_count),
              FieldsAre(1, 3, 1, 1));

  const auto describe = [&](tpo_tensor_kind_t kind) {
    tpo_tensor_info_t tensor{sizeof(tensor)};
    tpo_part_info_t part{sizeof(part)};
    require(tpo_plan_get_tensor(ranks.plan, 3, kind, 0, &tensor));
    require(tpo_plan_get_part(ranks.plan, 3, kind, 0, 0, &part));
    return std::tuple(std::string(part.name), tensor.rows, tensor.columns, tensor.dtype);
  };
  EXPECT_THAT(describe(TPO_INPUT), FieldsAre("token_ids", TPO_ROWS_BATCH, 1, TPO_I32));
  EXPECT_THAT(describe(TPO_OUTPUT_GRADIENT), FieldsAre("grad.loss", TPO_ROWS_SINGLE, 2, TPO_F32));
  EXPECT_THAT(describe(TPO_INPUT_GRADIENT), FieldsAre("grad.prompt", TPO_ROWS_SHARD, 8, TPO_F32));

  tpo_part_info_t part{sizeof(part)};
  const auto source = std::tie(part.source_name, part.source_first_row, part.source_rows,
                               part.source_is_transposed);
  require(tpo_plan_get_part(ranks.plan, 3, TPO_WEIGHT, model::Qkv, 2, &part));
  EXPECT_THAT(source, FieldsAre(StrEq("qkv"), 24, 32, 1));
  require(tpo_plan_get_part(ranks.plan, 3, TPO_WEIGHT, model::Table, 0, &part));
  EXPECT_THAT(source, FieldsAre(StrEq("table"), 0, model::vocabulary, 0));
}

} // namespace
} // namespace tpo::test
