// The C API on the CPU, with a plan small enough to work out by hand.
#include "harness/backend/Threads.h"
#include "plan/json/PlanJson.h"
#include "runtime/executor/GatherPlan.h"
#include "tpo/tpo.h"

#include <array>
#include <cmath>
#include <gmock/gmock.h>
#include <semaphore>
#include <thread>

namespace {

using namespace tpo::plan::gather;
using testing::Each;
using testing::HasSubstr;
using testing::IsNan;

class ApiTest : public testing::Test {
protected:
  struct Rank {
    int index = 0;
    tpo_group_t *group = nullptr;
    tpo_executable_t *executable = nullptr;
    std::vector<float> input = std::vector<float>(capacity * width);
    std::vector<float> output = std::vector<float>(capacity * width);

    tpo_status_t launch(std::vector<int64_t> lengths, std::vector<int64_t> shards = {}) {
      const void *inputs[] = {input.data()};
      void *outputs[] = {output.data()};
      const tpo_batch_t batch{sizeof(batch), lengths.data(), std::ssize(lengths),
                              shards.empty() ? nullptr : shards.data()};
      const tpo_tensors_t tensors{sizeof(tensors), inputs, outputs};
      return tpo_executable_launch(executable, &batch, &tensors, nullptr);
    }
  };

  void SetUp() override {
    const std::string json = toJson(makePlan());
    ASSERT_EQ(tpo_plan_parse(json.data(), json.size(), &plan), TPO_OK) << tpo_last_error();
  }

  void TearDown() override {
    tpo_plan_destroy(plan);
    for (Rank &rank : members) {
      tpo_group_destroy(rank.group);
      tpo_executable_destroy(rank.executable);
    }
  }

  template <typename Body>
  void onEveryRank(Body body) {
    const std::jthread other([&] { body(members[1]); });
    body(members[0]);
  }

  tpo_group_options_t optionsFor(const Rank &rank) {
    return {.struct_size = sizeof(tpo_group_options_t),
            .rank = rank.index,
            .size = ranks,
            .shared_bytes = 256,
            .all_gather = tpo::harness::Rendezvous::allGather,
            .all_gather_context = rendezvous.contextOf(rank.index)};
  }

  void start(int64_t deadlineMillis = 0) {
    onEveryRank([&](Rank &rank) {
      tpo_group_options_t options = optionsFor(rank);
      options.deadline_ms = deadlineMillis;
      ASSERT_EQ(tpo_group_create(&options, &rank.group), TPO_OK) << tpo_last_error();
      ASSERT_EQ(tpo_executable_create(plan, rank.group, &rank.executable), TPO_OK);
    });
  }

  /// Each row holds `call` * 100 plus its token.
  static void expectGather(Rank &rank, int call, int64_t first, int64_t second) {
    for (int64_t row = 0; row < capacity; ++row)
      std::fill_n(&rank.input[row * width], width, call * 100 + row + rank.index * first);
    ASSERT_EQ(rank.launch({first, 0, second}, {first, second}), TPO_OK) << tpo_last_error();
    for (int64_t element = 0; element < (first + second) * width; ++element)
      ASSERT_EQ(rank.output[element], call * 100 + element / width) << "call " << call;
  }

  tpo_plan_t *plan = nullptr;
  std::array<Rank, ranks> members = {Rank{0}, Rank{1}};
  tpo::harness::Rendezvous rendezvous{ranks};
};

TEST_F(ApiTest, ServesEveryPairOfShardsAcrossCounterWrapAround) {
  start();
  onEveryRank([](Rank &rank) {
    int call = 0;
    for (int64_t first = 0; first <= capacity; ++first)
      for (int64_t second = 0; first + second <= capacity; ++second)
        expectGather(rank, ++call, first, second);
  });
}

TEST_F(ApiTest, BadBatchesAreNamedAndLeaveTheGroupUsable) {
  start();
  Rank &rank = members[0];
  EXPECT_EQ(rank.launch({5, 4}), TPO_INVALID_ARGUMENT);
  EXPECT_STREQ(tpo_last_error(),
               "sequence 1, of 4 tokens, takes the batch over the plan's capacity "
               "of 8; split the batch or compile with a larger --max-tokens");
  EXPECT_EQ(rank.launch({5}, {1, 3}), TPO_INVALID_ARGUMENT);
  EXPECT_STREQ(tpo_last_error(), "the shards add up to 4 rows, but the batch has 5 tokens");
  EXPECT_EQ(rank.launch({5}, {6, -1}), TPO_INVALID_ARGUMENT);
  EXPECT_STREQ(tpo_last_error(), "rank 1's shard has -1 rows, but the batch has 5 tokens");
  EXPECT_EQ(rank.launch({-2}), TPO_INVALID_ARGUMENT);
  EXPECT_STREQ(tpo_last_error(), "sequence 0 has negative length -2");
  onEveryRank([](Rank &each) { expectGather(each, 1, 2, 3); });
}

TEST_F(ApiTest, BadPointersAreNamed) {
  start();
  const int64_t length = 2;
  const tpo_batch_t batch{sizeof(batch), &length, 1};
  const void *inputs[] = {members[0].input.data() + 1};
  tpo_tensors_t tensors{sizeof(tensors)};
  EXPECT_EQ(tpo_executable_launch(members[0].executable, &batch, &tensors, nullptr),
            TPO_INVALID_ARGUMENT);
  EXPECT_STREQ(tpo_last_error(), "input 'x' is null");
  tensors.inputs = inputs;
  EXPECT_EQ(tpo_executable_launch(members[0].executable, &batch, &tensors, nullptr),
            TPO_INVALID_ARGUMENT);
  EXPECT_STREQ(tpo_last_error(), "input 'x' is not aligned to 16 bytes");
  EXPECT_EQ(tpo_executable_launch(members[0].executable, nullptr, &tensors, nullptr),
            TPO_INVALID_ARGUMENT);
  EXPECT_STREQ(tpo_last_error(), "argument 'batch' is null");
}

TEST_F(ApiTest, AMissingPeerEndsInNaNAndAStickyError) {
  start(/*deadlineMillis=*/20);
  Rank &rank = members[0];
  EXPECT_EQ(rank.launch({capacity}), TPO_TIMEOUT);
  EXPECT_THAT(tpo_last_error(), HasSubstr("rank 0 waited 20 ms for the same launch from rank 1"));
  EXPECT_THAT(rank.output, Each(IsNan()));
  EXPECT_EQ(tpo_group_get_status(rank.group), TPO_TIMEOUT);

  std::ranges::fill(rank.output, 1.0F);
  EXPECT_EQ(rank.launch({capacity}), TPO_TIMEOUT);
  EXPECT_THAT(rank.output, Each(IsNan()));

  EXPECT_EQ(members[1].launch({capacity}), TPO_TIMEOUT);
  EXPECT_THAT(tpo_last_error(), HasSubstr("rank 1 stopped after an error on rank 0: launch 1"));
  EXPECT_THAT(members[1].output, Each(IsNan()));
}

TEST_F(ApiTest, ABarrierWaitsForEveryRank) {
  start();
  std::atomic<int> arrivals = 0;
  onEveryRank([&](Rank &rank) {
    for (int round = 1; round <= 100; ++round) {
      ++arrivals;
      ASSERT_EQ(tpo_group_barrier(rank.group), TPO_OK) << tpo_last_error();
      EXPECT_GE(arrivals, round * ranks);
    }
    EXPECT_EQ(rank.launch({capacity}), TPO_OK) << tpo_last_error();
  });
  EXPECT_EQ(tpo_group_barrier(nullptr), TPO_INVALID_ARGUMENT);
}

TEST_F(ApiTest, ABarrierNamesAMissingPeerAndBreaksTheGroup) {
  start(/*deadlineMillis=*/20);
  EXPECT_EQ(tpo_group_barrier(members[0].group), TPO_TIMEOUT);
  EXPECT_THAT(tpo_last_error(),
              HasSubstr("at a barrier: rank 0 waited 20 ms for the same barrier from rank 1"));
  EXPECT_EQ(tpo_group_get_status(members[1].group), TPO_TIMEOUT);
}

TEST_F(ApiTest, ABarrierDoesNotPassForALaunch) {
  start();
  onEveryRank([&](Rank &rank) {
    EXPECT_EQ(rank.index == 0 ? rank.launch({capacity}) : tpo_group_barrier(rank.group),
              TPO_MISMATCH);
    EXPECT_THAT(tpo_last_error(), HasSubstr("rank 1 began a barrier, but rank 0 a forward"));
  });
}

TEST_F(ApiTest, TagsAreComparedUntilTheyAreSetAgain) {
  start();
  onEveryRank([&](Rank &rank) {
    ASSERT_EQ(tpo_group_set_tag(rank.group, 7, 8), TPO_OK);
    expectGather(rank, 1, 2, 3);
    EXPECT_EQ(tpo_group_synchronize(rank.group), TPO_OK);
    if (rank.index == 0)
      tpo_group_set_tag(rank.group, 7, 9);
    EXPECT_EQ(rank.launch({capacity}), TPO_MISMATCH);
    EXPECT_THAT(tpo_last_error(), HasSubstr("rank 1 passed other tokens, labels or loss"));
    EXPECT_THAT(rank.output, Each(IsNan()));
    EXPECT_EQ(tpo_group_synchronize(rank.group), TPO_MISMATCH);
  });
}

TEST_F(ApiTest, ALeaderComparesTheLaunchesOfAnotherGroupWithItsOwn) {
  start();
  onEveryRank([&](Rank &rank) {
    const tpo_group_options_t options = optionsFor(rank);
    tpo_group_t *leader = nullptr;
    ASSERT_EQ(tpo_group_create(&options, &leader), TPO_OK);
    EXPECT_EQ(tpo_group_share_launch_checks(leader, leader), TPO_INVALID_ARGUMENT);
    EXPECT_EQ(tpo_group_share_launch_checks(rank.group, leader), TPO_OK);
    EXPECT_EQ(tpo_group_share_launch_checks(leader, rank.group), TPO_INVALID_ARGUMENT);
    expectGather(rank, 1, 2, 3);
    EXPECT_EQ(rank.index == 0 ? rank.launch({capacity}) : tpo_group_barrier(leader), TPO_MISMATCH);
    EXPECT_EQ(tpo_group_get_status(leader), TPO_MISMATCH);
    tpo_group_destroy(leader);
    EXPECT_EQ(rank.launch({capacity}), TPO_MISMATCH);
  });
}

TEST_F(ApiTest, StartUpGivesUpOnAnAllGatherThatNeverEnds) {
  // The call outlives the start-up.
  static std::binary_semaphore hasGivenUp(0);
  tpo_group_options_t options = optionsFor(members[0]);
  options.deadline_ms = 20;
  options.all_gather = [](void *, const void *, void *, size_t) {
    hasGivenUp.acquire();
    return 0;
  };
  EXPECT_EQ(tpo_group_create(&options, &members[0].group), TPO_TIMEOUT);
  EXPECT_STREQ(tpo_last_error(), "in start-up, rank 0 waited 20 ms for the other ranks; every rank "
                                 "must start the group");
  hasGivenUp.release();
}

TEST_F(ApiTest, RanksThatDisagreeAllFailToJoin) {
  onEveryRank([&](Rank &rank) {
    tpo_group_options_t options = optionsFor(rank);
    options.shared_bytes += rank.index;
    EXPECT_EQ(tpo_group_create(&options, &rank.group), TPO_INVALID_ARGUMENT);
    EXPECT_THAT(tpo_last_error(), HasSubstr("the options of rank 1 do not fit the group"));
  });
}

TEST_F(ApiTest, APlanNeedsAGroupOfItsSize) {
  Rank &rank = members[0];
  tpo_group_options_t options = optionsFor(rank);
  options.size = 1;
  ASSERT_EQ(tpo_group_create(&options, &rank.group), TPO_OK);
  EXPECT_EQ(tpo_executable_create(plan, rank.group, &rank.executable), TPO_INVALID_ARGUMENT);
  EXPECT_STREQ(tpo_last_error(),
               "the plan is for tp=2, but the group has 1 ranks; compile with --tp 1");
}

TEST_F(ApiTest, DescribesTensors) {
  tpo_tensor_info_t tensor{sizeof(tensor)};
  ASSERT_EQ(tpo_plan_get_tensor(plan, 1, TPO_INPUT, 0, &tensor), TPO_OK);
  EXPECT_EQ(tensor.rows, TPO_ROWS_SHARD);
  EXPECT_EQ(tensor.columns, width);
  tpo_part_info_t part{sizeof(part)};
  ASSERT_EQ(tpo_plan_get_part(plan, 1, TPO_OUTPUT, 0, 0, &part), TPO_OK);
  EXPECT_STREQ(part.name, "y");
  EXPECT_EQ(tpo_plan_get_tensor(plan, 0, TPO_WEIGHT, 0, &tensor), TPO_INVALID_ARGUMENT);
  EXPECT_STREQ(tpo_last_error(), "there is no weight 0; the plan has 0");
}

} // namespace
