#include "Runs.h"

#include "Plans.h"
#include "Profiling/Timing/Median.h"
#include "harness/reference/Reference.h"
#include "plan/Window.h"
#include "tpo/Simulator/Prediction.h"
#include "tpo/Simulator/StepCost.h"

#include <chrono>

namespace tpo::selftest {
namespace {

using harness::Batch;
using harness::require;
using Clock = std::chrono::steady_clock;

/// Enough to hide the first one's start and the wait for the last.
constexpr int launchesPerRound = 4;

double microsSince(Clock::time_point start) {
  return std::chrono::duration<double, std::micro>(Clock::now() - start).count();
}

using timing::median;

/// What the simulator assumes: even shards, and sequences of the profile's length.
Batch evenBatch(int64_t tokens, int64_t sequenceTokens) {
  Batch batch{std::vector(tokens / sequenceTokens, sequenceTokens), {}, 2 * tokens};
  batch.lengths.push_back(tokens % sequenceTokens);
  return batch;
}

/// Rank 0 has no rows, and the others' grow with their rank.
Batch raggedBatch(int64_t tokens, int ranks) {
  Batch batch{{tokens / 3, 1, tokens - (tokens / 3) - 1}, {}, (2 * tokens) + 1};
  const auto rowsBefore = [&](int64_t rank) {
    return tokens * rank * (rank - 1) / (int64_t{ranks} * (ranks - 1));
  };
  for (int rank = 0; rank < ranks; ++rank)
    batch.shardRows.push_back(rowsBefore(rank + 1) - rowsBefore(rank));
  return batch;
}

} // namespace

struct Runs::Loaded {
  Loaded(const std::shared_ptr<const plan::Plan> &plan, harness::Backend &backend,
         const tpo_group_t &group)
      : plan(*plan), seeds(*plan, 0), tensors(backend, *plan, {seeds}, group.group->rank),
        handle{{plan, group.group}}, stream(backend.stream()) {}

  void launch(const Batch &batch) {
    const tpo_batch_t request = batch.view();
    const tpo_tensors_t memory = tensors.view();
    require(tpo_executable_launch(&handle, &request, &memory, stream));
  }

  const plan::Plan &plan;
  const harness::Seeds seeds;
  harness::RankTensors tensors;
  tpo_executable_t handle;
  tpo_stream_t stream;
};

Runs::Runs(const tpo_group_options_t &options, Cluster cluster, int rounds)
    : bootstrap(options), cluster(std::move(cluster)), rounds(rounds),
      backend(harness::createBackend(options.device)) {
  tpo_group_t *joined = nullptr;
  require(tpo_group_create(&options, &joined));
  group.reset(joined);
}

tpo_group_info_t Runs::info() const {
  tpo_group_info_t link{sizeof(link)};
  require(tpo_group_get_info(group.get(), &link));
  return link;
}

double Runs::worst(double own) const { return std::ranges::max(bootstrap.allGather(own)); }

void Runs::finish() {
  backend->synchronize();
  require(tpo_group_get_status(group.get()));
}

harness::Comparison Runs::check(Loaded &loaded, const Batch &batch) {
  std::vector<harness::HostMatrix> &expected = references[batch.number];
  bootstrap.together([&] {
    if (expected.empty())
      expected = runReference(*backend, loaded.plan, {loaded.seeds}, batch);
    loaded.tensors.prepare(batch);
  });
  loaded.launch(batch);
  finish();

  std::vector<harness::Output> results(expected.size());
  for (size_t index = 0; index < results.size(); ++index)
    results[index] = {loaded.tensors.download(batch, index)};
  const harness::Comparison own = compareResults(loaded.plan, results, expected);
  return {worst(own.relativeError), worst(own.rowError)};
}

void Runs::time(Loaded &loaded, const Batch &batch, PlanRow &row) {
  std::vector<double> micros;
  std::vector<double> hostMicros;
  for (int round = 0; round < rounds; ++round) {
    // This brings the ranks into step.
    loaded.launch(batch);
    finish();
    const Clock::time_point start = Clock::now();
    for (int turn = 0; turn < launchesPerRound; ++turn)
      loaded.launch(batch);
    hostMicros.push_back(microsSince(start));
    finish();
    micros.push_back(microsSince(start));
  }
  row.measuredMicros = worst(median(micros)) / launchesPerRound / layers;
  row.hostMicros = worst(median(hostMicros)) / launchesPerRound / layers;
}

std::vector<PlanRow> Runs::run(const std::shared_ptr<const plan::Plan> &plan,
                               const std::string &strategy, std::span<const int64_t> tokenCounts) {
  std::optional<Loaded> loaded;
  bootstrap.together([&] { loaded.emplace(plan, *backend, *group); });

  std::vector<PlanRow> rows;
  for (const int64_t tokens : tokenCounts) {
    const Batch even = evenBatch(tokens, static_cast<int64_t>(cluster.attention.sequenceTokens));
    harness::Comparison comparison = check(*loaded, raggedBatch(tokens, bootstrap.size));
    comparison.merge(check(*loaded, even));
    PlanRow &row = rows.emplace_back(PlanRow{strategy, tokens});
    row.relativeError = comparison.relativeError;
    row.isRight = comparison.passes(plan->dtype);
    row.predictedMicros =
        predict(cluster, *plan, plan::evenShards(tokens, bootstrap.size)).totalMicros / layers;
    time(*loaded, even, row);
  }
  return rows;
}

runtime::TrialVerdict Runs::tryAfresh(const std::shared_ptr<const plan::Plan> &plan) {
  return runtime::TriedExecutable(plan, group->group,
                                  {.comparesResults = true, .comparesTimes = true})
      .verdict();
}

double Runs::typical(const std::function<double()> &time) const {
  std::vector<double> micros(rounds);
  std::ranges::generate(micros, time);
  return worst(median(micros));
}

LinkRow Runs::timeAllGather(int64_t bytes) {
  const runtime::Group &own = *group->group;
  // Whole packets, as rows are.
  const int64_t slotBytes = bytes / own.size / 16 * 16;
  const auto time = [&](auto measure, runtime::Transport &transport, auto... more) {
    return typical(
        [&] { return measure(transport, *own.device, slotBytes, launchesPerRound, more...); });
  };
  LinkRow row{slotBytes * own.size, time(runtime::timeAllGather, own.serialTransport())};
  const auto predict = own.serialTransport().collectives() ? ncclMicros : collectiveMicros;
  row.predictedMicros =
      predict(cluster, plan::CollectiveKind::AllGather, own.size, static_cast<double>(row.bytes));
  if (own.serialTransport().collectives() != nullptr) {
    row.ncclMicros = row.measuredMicros;
    row.ncclScatterMicros = time(runtime::timeReduceScatter, own.serialTransport());
  }
  if (own.transport->readyFlags() != nullptr)
    row.peerMicros = time(runtime::timeFlaggedGather, *own.transport, 1);
  else if (!own.transport->isTwoSided())
    row.peerMicros = row.measuredMicros;
  return row;
}

std::optional<SmallCosts> Runs::timeSmallTransfers() {
  constexpr int manySends = 9;
  const runtime::Group &own = *group->group;
  if (own.transport->readyFlags() == nullptr)
    return std::nullopt;
  const auto time = [&](int sends) {
    return typical([&] {
      return timeFlaggedGather(*own.transport, *own.device, runtime::linkTestBytesPerRank,
                               4 * launchesPerRound, sends);
    });
  };
  const double flagsAlone = time(0);
  const double once = time(1);
  const double extra = std::max(time(manySends) - once, 0.0);
  return SmallCosts{extra / ((manySends - 1) * (own.size - 1)), flagsAlone};
}

} // namespace tpo::selftest
