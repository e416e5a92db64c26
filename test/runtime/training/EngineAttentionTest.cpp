// An engine with a KV cache of its own, in place of the built-in attention.
#include "runtime/plan/Example.h"
#include "runtime/training/Ranks.h"

#include <cmath>
#include <numeric>

namespace tpo::test {
namespace {

namespace example = plan::example;
using Lengths = std::vector<int64_t>;
using testing::Each;
using testing::FloatNear;
using testing::HasSubstr;
using testing::IsNan;
using testing::Pointwise;

constexpr int tp = 2;
constexpr int layers = 2;

/// The example's layer twice over, with the same weights.
plan::Plan makeTwoLayers() {
  plan::Plan plan = example::makePlan(tp);
  plan.reference.reset();
  const int between = static_cast<int>(plan.tensors.size());
  plan.tensors.push_back(
      {"between", plan::Tensor::Role::Temporary, plan.tensors[0].shape, plan.scratchBytes});
  plan.scratchBytes += plan.bytesOf(plan.tensors.back());
  const std::vector<plan::Call> layer = plan.calls;
  plan.calls.insert(plan.calls.end(), layer.begin(), layer.end());
  plan.calls[2].arguments[2] = plan.calls[3].arguments[0] = plan.calls[5].arguments[1] = between;
  return plan;
}

/// One rank's keys and values, by layer and sequence.
class Cache {
public:
  static int attend(void *context, const tpo_attention_call_t *call) {
    int64_t row = 0;
    for (int64_t sequence = 0; sequence < call->batch->sequence_count; ++sequence) {
      History &history = static_cast<Cache *>(context)->histories[{call->layer, sequence}];
      for (int64_t count = call->batch->sequence_lengths[sequence]; count > 0; --count)
        history.attend(*call, row++);
    }
    return 0;
  }

  [[nodiscard]] size_t size() const { return histories.size(); }

private:
  struct History {
    void attend(const tpo_attention_call_t &call, int64_t row) {
      const int64_t width = call.head_dim;
      const float *key = static_cast<const float *>(call.key) + (row * call.key_pitch);
      const float *value = static_cast<const float *>(call.value) + (row * call.value_pitch);
      keys.emplace_back(key, key + (call.key_heads * width));
      values.emplace_back(value, value + (call.key_heads * width));
      for (int64_t head = 0; head < call.query_heads; ++head) {
        const float *query =
            static_cast<const float *>(call.query) + (row * call.query_pitch) + (head * width);
        float *output =
            static_cast<float *>(call.output) + (row * call.output_pitch) + (head * width);
        const int64_t column = head / (call.query_heads / call.key_heads) * width;
        std::vector<double> sum(width);
        double total = 0;
        for (int64_t seen = std::max<int64_t>(0, std::ssize(keys) - call.window);
             seen < std::ssize(keys); ++seen) {
          const double weight =
              std::exp(std::inner_product(query, query + width, &keys[seen][column], 0.0) /
                       std::sqrt(width));
          total += weight;
          for (int64_t index = 0; index < width; ++index)
            sum[index] += weight * values[seen][column + index];
        }
        std::ranges::transform(sum, output,
                               [&](double each) { return static_cast<float>(each / total); });
      }
    }

    std::vector<Floats> keys;
    std::vector<Floats> values;
  };

  std::map<std::pair<int, int64_t>, History> histories;
};

class EngineAttention : public testing::Test {
protected:
  /// Rank 0 owns every row.
  tpo_status_t launch(Rank &rank, const Lengths &lengths, const Lengths &firstPositions,
                      const Floats &input) {
    const Lengths shards{std::ssize(input) / example::hidden, 0};
    if (rank.index == 0)
      output.assign(input.size(), 0);
    const void *in = input.data();
    void *out = rank.index == 0 ? output.data() : nullptr;
    const tpo_batch_t batch{sizeof(batch), lengths.data(), std::ssize(lengths), shards.data(),
                            firstPositions.empty() ? nullptr : firstPositions.data()};
    const tpo_tensors_t tensors = rank.tensors(&in, &out);
    return tpo_executable_launch(rank.executable, &batch, &tensors, nullptr);
  }

  Floats run(const Lengths &lengths, const Lengths &firstPositions, const Floats &input) {
    ranks.onEach([&](Rank &rank) { require(launch(rank, lengths, firstPositions, input)); });
    return output;
  }

  void useCaches(tpo_attention_fn attend) {
    for (const Rank &rank : ranks.members)
      require(tpo_executable_set_attention(rank.executable, attend, &caches[rank.index]));
  }

  static Floats rowsOf(const Floats &all, std::initializer_list<plan::Range> runs) {
    Floats rows;
    for (const plan::Range run : runs)
      rows.insert(rows.end(), all.begin() + (run.begin * example::hidden),
                  all.begin() + (run.end() * example::hidden));
    return rows;
  }

  static Parameters smallParameters() {
    Parameters parameters = randomParameters(makeTwoLayers(), 1);
    for (float &each : parameters["o"])
      each /= 16;
    return parameters;
  }

  Ranks ranks{makeTwoLayers(), smallParameters()};
  std::array<Cache, tp> caches;
  const Floats prompts = randomFloats(30 * example::hidden, 5, 1);
  Floats output;
};

TEST_F(EngineAttention, DecodingMatchesTheWholeSequences) {
  // Rows 0-21 are one sequence, which outgrows the window, and rows 22-29 another.
  const Floats whole = run({22, 0, 8}, {}, prompts);
  useCaches(Cache::attend);
  const auto expectStep = [&](plan::Range first, plan::Range second) {
    const std::initializer_list<plan::Range> rows{first, {22 + second.begin, second.count}};
    EXPECT_THAT(
        run({first.count, 0, second.count}, {first.begin, 7, second.begin}, rowsOf(prompts, rows)),
        Pointwise(FloatNear(1e-4F), rowsOf(whole, rows)));
  };
  expectStep({0, 19}, {0, 3});
  expectStep({19, 1}, {3, 4});
  expectStep({20, 1}, {7, 0});
  expectStep({21, 1}, {7, 1});
  EXPECT_EQ(caches[1].size(), layers * 3U);

  useCaches(nullptr);
  EXPECT_EQ(run({22, 0, 8}, {}, prompts), whole);
}

TEST_F(EngineAttention, LaterPositionsNeedIt) {
  EXPECT_EQ(launch(ranks.members[0], {30}, {4}, prompts), TPO_INVALID_ARGUMENT);
  EXPECT_THAT(tpo_last_error(), HasSubstr("; call tpo_executable_set_attention"));
  useCaches(Cache::attend);
  for (const int64_t position : {int64_t{-1}, INT64_MAX}) {
    EXPECT_EQ(launch(ranks.members[0], {30}, {position}, prompts), TPO_INVALID_ARGUMENT);
    EXPECT_THAT(tpo_last_error(), HasSubstr("leaves the model's 16777216 positions"));
  }
}

TEST_F(EngineAttention, ItsFailureBreaksTheGroup) {
  useCaches(Cache::attend);
  const tpo_attention_fn fail = [](void *cache, const tpo_attention_call_t *call) {
    return call->layer == 1 ? 7 : Cache::attend(cache, call);
  };
  require(tpo_executable_set_attention(ranks.members[0].executable, fail, caches.data()));
  ranks.onEach([&](Rank &rank) { EXPECT_NE(launch(rank, {30}, {}, prompts), TPO_OK); });
  EXPECT_THAT(output, Each(IsNan()));
  EXPECT_EQ(tpo_group_get_status(ranks.members[0].group), TPO_DEVICE_ERROR);
  EXPECT_THAT(tpo_last_error(), HasSubstr("the engine's attention returned 7 in layer 1"));
}

TEST_F(EngineAttention, AnInferencePlanHasNoBackward) {
  Rank &rank = ranks.members[0];
  const tpo_batch_t batch{sizeof(batch)};
  const tpo_tensors_t tensors = rank.tensors(nullptr, nullptr);
  const tpo_gradients_t gradients{sizeof(gradients)};
  EXPECT_EQ(
      tpo_executable_backward(rank.executable, &batch, &tensors, &gradients, nullptr, 0, nullptr),
      TPO_INVALID_ARGUMENT);
  EXPECT_THAT(tpo_last_error(), HasSubstr("the plan has no backward; compile with --mode train"));
}

} // namespace
} // namespace tpo::test
