#include "harness/Session.h"

#include "core/Handles.h"
#include "harness/Reference.h"
#include "harness/Threads.h"

namespace tpo::harness {

struct Session::Rank {
  Rank(tpo_device_t device, const plan::Plan &plan, const Seeds &seeds, int index)
      : backend(createBackend(device)), tensors(*backend, plan, seeds, index) {}
  Rank(const Rank &) = delete;
  Rank &operator=(const Rank &) = delete;
  ~Rank() {
    tpo_executable_destroy(executable);
    tpo_group_destroy(group);
  }

  std::unique_ptr<Backend> backend;
  RankTensors tensors;
  tpo_group_t *group = nullptr;
  tpo_executable_t *executable = nullptr;
};

Session::Session(std::shared_ptr<const plan::Plan> sharedPlan, const SessionOptions &options)
    : plan(std::move(sharedPlan)), seeds(*plan, options.seed), ranks(plan->tp) {
  runOnThreads(plan->tp, [&](int rank) {
    ranks[rank] = std::make_unique<Rank>(options.device, *plan, seeds, rank);
  });
  createGroups(options);
  const tpo_plan_t handle{plan};
  runOnThreads(plan->tp, [&](int rank) {
    require(tpo_executable_create(&handle, ranks[rank]->group, &ranks[rank]->executable));
  });
}

Session::~Session() = default;

void Session::createGroups(const SessionOptions &options) {
  Rendezvous rendezvous(plan->tp);
  const auto join = [&](int rank) {
    const tpo_group_options_t group{.struct_size = sizeof(tpo_group_options_t),
                                    .rank = rank,
                                    .size = plan->tp,
                                    .device = options.device,
                                    .cuda_ordinal = 0,
                                    .shared_bytes = plan->sharedBytes,
                                    .deadline_ms = options.deadlineMillis,
                                    .all_gather = Rendezvous::allGather,
                                    .all_gather_context = rendezvous.contextOf(rank)};
    require(options.createGroup(&group, &ranks[rank]->group));
  };
  runOnThreads(plan->tp, join, [&] { rendezvous.abort(); });
}

void Session::prepare(std::span<const Batch> batches) {
  // Rows left by an earlier run could pass for ones that never arrived. Peers write to the shared
  // arena, so every rank's fill ends before any rank launches.
  runOnThreads(plan->tp, [&](int index) {
    Rank &rank = *ranks[index];
    rank.tensors.reserveCalls(batches.size());
    for (size_t call = 0; call < batches.size(); ++call)
      rank.tensors.prepare(batches[call], call);
    const std::span<std::byte> shared = rank.group->group->transport->sharedArena();
    rank.backend->fillWithNaN(shared.data(), std::ssize(shared));
    rank.backend->synchronize();
  });
}

std::vector<Output> Session::run(const Batch &batch) {
  prepare({&batch, 1});

  // Until every rank has launched, a thread waits for its own stream and for nothing else.
  runOnThreads(plan->tp, [&](int index) {
    Rank &rank = *ranks[index];
    const tpo_batch_t request = batch.view();
    const tpo_tensors_t tensors = rank.tensors.view();
    require(tpo_executable_launch(rank.executable, &request, &tensors, rank.backend->stream()));
    rank.backend->synchronize();
    require(tpo_group_get_status(rank.group));
  });

  std::vector<Output> outputs(plan->tensorsWith(plan::Tensor::Role::Output).size());
  for (size_t index = 0; index < outputs.size(); ++index)
    for (const auto &rank : ranks)
      outputs[index].push_back(rank->tensors.download(batch, index));
  return outputs;
}

std::vector<std::vector<Outcome>> Session::runBackToBack(std::span<const Batch> batches) {
  prepare(batches);
  std::vector outcomes(batches.size(), std::vector<Outcome>(plan->tp));
  runOnThreads(plan->tp, [&](int index) {
    Rank &rank = *ranks[index];
    for (size_t call = 0; call < batches.size(); ++call) {
      const tpo_batch_t request = batches[call].view();
      const tpo_tensors_t tensors = rank.tensors.view(call);
      try {
        require(tpo_executable_launch(rank.executable, &request, &tensors, rank.backend->stream()));
      } catch (const Error &error) {
        outcomes[call][index].failure = error;
      }
    }
    rank.backend->synchronize();
  });

  const size_t outputs = plan->tensorsWith(plan::Tensor::Role::Output).size();
  for (size_t call = 0; call < batches.size(); ++call)
    for (int rank = 0; rank < plan->tp; ++rank)
      for (size_t index = 0; index < outputs; ++index)
        outcomes[call][rank].outputs.push_back(
            ranks[rank]->tensors.download(batches[call], index, call));
  return outcomes;
}

Verdict Session::check(const Batch &batch, const std::vector<Output> &outputs) {
  Verdict verdict;
  verdict.isRerunIdentical = run(batch) == outputs;
  const std::vector<HostMatrix> expected =
      runReference(*ranks.front()->backend, referenceOf(*plan), plan->dtype, seeds, batch);
  for (size_t index = 0; index < outputs.size(); ++index)
    verdict.comparison.merge(compare(outputs[index], expected[index]));
  return verdict;
}

} // namespace tpo::harness
