// All ranks run for real, with calls in flight together, over a transport that misbehaves.
#include "device/Device.h"
#include "plan/fusion/Fusion.h"
#include "runtime/SkipWithoutGpu.h"
#include "runtime/stress/Faults.h"
#include "runtime/stress/Workload.h"

#include <cstring>
#include <gmock/gmock.h>

namespace tpo::stress {
namespace {

using harness::Batch;
using harness::Delays;
using harness::Outcome;
using harness::Session;
using testing::HasSubstr;

/// So long that only a hang reaches it.
constexpr int64_t patientMillis = 60000;

bool isIdentical(const harness::Slice &actual, const harness::Slice &expected) {
  // A gigabyte goes through here, and tests are built without optimisation.
  return actual.bytes.size() == expected.bytes.size() &&
         (actual.bytes.empty() ||
          std::memcmp(actual.bytes.data(), expected.bytes.data(), actual.bytes.size()) == 0);
}

bool isAllNaN(const harness::Slice &slice) {
  return std::ranges::all_of(slice.bytes,
                             [](std::byte byte) { return byte == std::byte{runtime::nanByte}; });
}

class Stress : public testing::TestWithParam<std::tuple<tpo_device_t, Schedule>> {
protected:
  void SetUp() override {
    if (tpo_device_probe(device) != TPO_OK)
      return skipWithoutGpu(tpo_last_error());
    plan = compileLayer(schedule, device);
    const plan::Variant &variant = plan->functions[plan->calls.back().function].variants.back();
    ASSERT_EQ(variant.strategy, schedule.strategy);
    if (schedule.strategy == plan::strategies::fused) {
      const std::vector<plan::FusedGroup> groups = fusedGroupsOf(variant);
      ASSERT_TRUE(std::ranges::any_of(groups, &plan::FusedGroup::hasInKernelWaits));
      ASSERT_TRUE(std::ranges::any_of(groups, &plan::FusedGroup::announces));
      ASSERT_EQ(hasMultiGemm(variant),
                schedule.name.starts_with("multi_gemm") || schedule.takesEveryCut);
    }
  }

  /// Runs each batch by itself, and keeps the layer's output once the reference has confirmed it.
  void learnExpected(Session &session, const std::vector<Batch> &batches) {
    for (const Batch &batch : batches) {
      const std::vector<harness::Output> outputs = session.run(batch);
      ASSERT_TRUE(session.check(batch, outputs).passes(plan->dtype)) << "batch " << batch.number;
      expected[batch.number] = outputs.front();
    }
  }

  [[nodiscard]] bool isRight(const Outcome &outcome, const Batch &batch, int rank) const {
    return isIdentical(outcome.outputs.front(), expected.at(batch.number)[rank]);
  }

  const tpo_device_t device = std::get<tpo_device_t>(GetParam());
  const Schedule schedule = std::get<Schedule>(GetParam());
  std::shared_ptr<const plan::Plan> plan;
  /// Seeded with 0, unless --gtest_shuffle or --gtest_random_seed asks for another seed.
  std::mt19937_64 random{static_cast<uint64_t>(GTEST_FLAG_GET(shuffle)
                                                   ? testing::UnitTest::GetInstance()->random_seed()
                                                   : GTEST_FLAG_GET(random_seed))};
  std::map<int64_t, harness::Output> expected;
};

class Delayed : public Stress {};

TEST_P(Delayed, CallsGiveTheSameBits) {
  constexpr int callsInFlight = 20;
  const int calls = device == TPO_DEVICE_CUDA ? 1000 : 100;
  Delays delays{.seed = random()};
  Session session(plan, withDelays({.device = device, .deadlineMillis = patientMillis}, delays));
  // With two for each range of token counts, none is left out.
  std::vector<Batch> batches =
      drawBatches(*plan, schedule.takesEveryCut ? 112 : callsInFlight, random);
  ASSERT_NO_FATAL_FAILURE(learnExpected(session, batches));

  delays.isOn = true;
  for (int first = 0; first < calls; first += callsInFlight) {
    std::ranges::shuffle(batches, random);
    const auto outcomes = session.runBackToBack(std::span(batches).first(callsInFlight));
    for (int call = 0; call < callsInFlight; ++call)
      for (int rank = 0; rank < ranks; ++rank) {
        const Outcome &outcome = outcomes[call][rank];
        ASSERT_FALSE(outcome.failure) << outcome.failure->what();
        ASSERT_TRUE(isRight(outcome, batches[call], rank))
            << "call " << first + call << ", rank " << rank << ", batch " << batches[call].number
            << (isAllNaN(outcome.outputs.front()) ? ": a later failure spoilt it" : "");
      }
  }
  if (device == TPO_DEVICE_CUDA && schedule.name.starts_with("multi_gemm")) {
    EXPECT_GT(delays.functionsEnqueued[0], 0);
    EXPECT_FALSE(delays.hasLeftEarly);
  }
}

class LostSignal : public Stress {
protected:
  static constexpr int sender = 2;
  static constexpr int receiver = 1;

  /// Returns the outcome of the receiver's last call.
  Outcome runAndJudge(const std::vector<Batch> &batches, int64_t lostSignal) {
    SCOPED_TRACE(concat("signal ", lostSignal, " is lost"));
    Loss loss{sender, receiver, lostSignal};
    const auto outcomes = Session(plan, withLoss({.device = device, .deadlineMillis = 1000}, loss))
                              .runBackToBack(batches);
    EXPECT_GE(loss.signals, lostSignal);
    const bool hasFailed = std::ranges::any_of(
        outcomes.back(), [](const Outcome &each) { return each.failure.has_value(); });
    for (size_t call = 0; call < batches.size(); ++call)
      for (int rank = 0; rank < ranks; ++rank) {
        SCOPED_TRACE(concat("call ", call, ", rank ", rank));
        const Outcome &outcome = outcomes[call][rank];
        if (outcome.failure) {
          EXPECT_EQ(outcome.failure->kind(), ErrorKind::Timeout);
          EXPECT_THAT(outcome.failure->what(),
                      testing::AllOf(HasSubstr(concat("rank ", rank)), HasSubstr("from rank "),
                                     HasSubstr("rows")));
          EXPECT_TRUE(isAllNaN(outcome.outputs.front()));
        } else {
          // On a GPU, a failure also spoils the calls that are still in flight.
          const bool isSpoilt =
              device == TPO_DEVICE_CUDA && hasFailed && isAllNaN(outcome.outputs.front());
          EXPECT_TRUE(isSpoilt || isRight(outcome, batches[call], rank));
        }
      }
    return outcomes.back()[receiver];
  }
};

TEST_P(LostSignal, EndsInAnErrorOrARightResult) {
  std::vector<Batch> batches = drawBatches(*plan, 4, random);
  std::ranges::reverse(batches);
  Loss none{sender, receiver};
  Session session(plan, withLoss({.device = device, .deadlineMillis = patientMillis}, none));
  ASSERT_NO_FATAL_FAILURE(learnExpected(session, batches));
  none.signals = 0;
  session.runBackToBack(batches);

  // Counters only count up, so a later signal may make up for a lost one.
  for (const int64_t lost : {int64_t{1}, none.signals / 2, none.signals - 2})
    runAndJudge(batches, lost);

  // Nothing makes up for the last.
  const Outcome outcome = runAndJudge(batches, none.signals);
  ASSERT_TRUE(outcome.failure);
  EXPECT_THAT(outcome.failure->what(),
              testing::AllOf(HasSubstr(concat("from rank ", sender)),
                             testing::ContainsRegex("rows [0-9]+-[0-9]+")));
}

std::vector<Schedule> signallingSchedules() {
  return {{"chunked", plan::strategies::chunked},
          {"pipelined", plan::strategies::pipelined, "1, 3, 2"},
          {"fused_by_shard", plan::strategies::fused},
          // More blocks than a multi-GEMM kernel takes.
          {"fused_by_block", plan::strategies::fused, "1, 2, 2, 1, 1, 1, 1, 1, 1, 1, 1"},
          {"multi_gemm", plan::strategies::fused, "1, 2, 2, 1"},
          {"multi_gemm_gated", plan::strategies::fused, "1, 2, 2, 2, 1", /*isGated=*/true}};
}

/// A serial plan has only whole collectives, whose barriers are the transport's own.
std::vector<Schedule> allSchedules() {
  std::vector<Schedule> schedules = signallingSchedules();
  schedules.push_back({"serial", plan::strategies::serial});
  schedules.push_back({"direct", plan::strategies::direct});
  schedules.push_back({"direct_by_block", plan::strategies::direct, "1, 2, 2, 1"});
  schedules.push_back(
      {"direct_gated", plan::strategies::direct, "1, 2, 2, 2, 1", /*isGated=*/true});
  schedules.push_back(
      {"every_cut", plan::strategies::fused, "", /*isGated=*/true, /*takesEveryCut=*/true});
  return schedules;
}

auto onBothDevices(const std::vector<Schedule> &schedules) {
  return testing::Combine(testing::Values(TPO_DEVICE_CPU, TPO_DEVICE_CUDA),
                          testing::ValuesIn(schedules));
}

std::string nameOf(const testing::TestParamInfo<Stress::ParamType> &info) {
  const auto &[device, schedule] = info.param;
  return (device == TPO_DEVICE_CUDA ? "cuda_" : "cpu_") + schedule.name;
}

INSTANTIATE_TEST_SUITE_P(Stress, Delayed, onBothDevices(allSchedules()), nameOf);
INSTANTIATE_TEST_SUITE_P(Stress, LostSignal, onBothDevices(signallingSchedules()), nameOf);

} // namespace
} // namespace tpo::stress
