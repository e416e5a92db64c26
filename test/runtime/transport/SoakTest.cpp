// Many calls and many groups over real NCCL, with every result checked.
#include "runtime/transport/TransportTest.h"
#include "support/Error.h"

namespace tpo::test {
namespace {

using Results = std::vector<std::vector<std::byte>>;

/// The output and the input's gradient.
Results downloadResults(const Model &model, const harness::Batch &batch) {
  Results results(harness::resultTensorsOf(*model.plan).size());
  for (size_t index = 0; index < results.size(); ++index)
    results[index] = model.tensors.download(batch, index).bytes;
  return results;
}

/// Two batches take turns, so that stale rows would show. Each is held against the reference once,
/// and must then give the same bits.
void runSteps(Model &model, int steps, int64_t cycle) {
  std::vector<int64_t> uneven(model.plan->tp);
  uneven.front() = 9;
  uneven.back() = 20 + (cycle % 7);
  const std::array<harness::Batch, 2> batches = {
      {{{40, 8}, {}, 2 * cycle}, {{uneven.front(), uneven.back()}, uneven, (2 * cycle) + 1}}};
  std::array<Results, 2> expected;
  for (int step = 0; step < steps; ++step) {
    const harness::Batch &batch = batches[step % 2];
    if (step < 2) {
      model.tensors.zeroGradients();
      model.expectToRun({batch});
      expected[step] = downloadResults(model, batch);
      continue;
    }
    model.tensors.prepare(batch);
    harness::require(model.launch(batch));
    harness::require(model.finish());
    ASSERT_TRUE(downloadResults(model, batch) == expected[step % 2]) << "step " << step;
  }
}

/// The ranks, the calls, and the groups that those are spread over.
using Soak = TransportTest<int, int, int>;

TEST_P(Soak, EveryStrategyStaysRightInBothPasses) {
  const auto [unused, size, calls, cycles] = GetParam();
  const Exchange exchange(size);
  runProcesses(size, [&](int rank) {
    // In place of the usual limit on a test's process.
    alarm(300 + (calls / 2));
    for (int cycle = 0; cycle < cycles; ++cycle) {
      const char *strategy = strategies[cycle % strategies.size()];
      SCOPED_TRACE(concat(strategy, ", cycle ", cycle));
      Member member(exchange, rank, link);
      Model model(member, planFor(concat("soak_", strategy), size));
      runSteps(model, calls / cycles / 2, cycle);
    }
  });
}

INSTANTIATE_TEST_SUITE_P(Links, Soak,
                         testing::Values(std::tuple(Link::SharedMemory, 4, 40, 5),
                                         std::tuple(Link::Nccl, 2, 100, 5),
                                         std::tuple(Link::Nccl, 4, 100, 5)),
                         nameOfCase);
// Processes that share a GPU take turns of milliseconds at NCCL's kernels, so these take minutes.
// scripts/test --gpu --soak runs them.
INSTANTIATE_TEST_SUITE_P(DISABLED_Long, Soak,
                         testing::Values(std::tuple(Link::Nccl, 2, 5000, 50),
                                         std::tuple(Link::Nccl, 4, 5000, 50)),
                         nameOfCase);

} // namespace
} // namespace tpo::test
