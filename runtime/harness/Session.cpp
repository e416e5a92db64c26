#include "harness/Session.h"

#include "api/Handles.h"
#include "harness/backend/Threads.h"
#include "harness/check/Reach.h"
#include "harness/reference/Reference.h"

namespace tpo::harness {
namespace {

/// Takes the gradients out of what the reference gave. `sums` may start out empty.
void addGradients(const plan::Plan &plan, std::vector<HostMatrix> reference,
                  std::vector<HostMatrix> &sums) {
  const std::span<HostMatrix> gradients =
      std::span(reference).subspan(resultTensorsOf(plan).size());
  if (sums.empty())
    std::ranges::move(gradients, std::back_inserter(sums));
  else
    for (size_t index = 0; index < gradients.size(); ++index)
      sums[index].add(gradients[index].values);
}

} // namespace

struct Session::Rank {
  Rank(tpo_device_t device, const plan::Plan &plan, Values values, int index)
      : backend(createBackend(device)), tensors(*backend, plan, values, index) {}
  Rank(const Rank &) = delete;
  Rank &operator=(const Rank &) = delete;
  ~Rank() {
    tpo_executable_destroy(executable);
    tpo_group_destroy(group);
  }

  [[nodiscard]] std::span<std::byte> sharedArena() const {
    return group->group->transport->sharedArena();
  }

  void launch(const plan::Plan &plan, Pass pass, const Batch &batch, size_t call) const {
    const tpo_batch_t request = batch.view();
    const tpo_tensors_t memory = tensors.view(call);
    const tpo_gradients_t gradients = tensors.gradients(call);
    const std::span<std::byte> saved = tensors.saved(call);
    if (!plan.isTraining())
      require(tpo_executable_launch(executable, &request, &memory, backend->stream()));
    else if (pass == Pass::Forward)
      require(tpo_executable_forward(executable, &request, &memory, saved.data(), std::ssize(saved),
                                     backend->stream()));
    else
      require(tpo_executable_backward(executable, &request, &memory, &gradients, saved.data(),
                                      std::ssize(saved), backend->stream()));
  }

  std::unique_ptr<Backend> backend;
  RankTensors tensors;
  tpo_group_t *group = nullptr;
  tpo_executable_t *executable = nullptr;
};

Session::Session(std::shared_ptr<const plan::Plan> sharedPlan, const SessionOptions &options)
    : plan(std::move(sharedPlan)), options(options), seeds(*plan, options.seed), ranks(plan->tp) {
  runOnThreads(plan->tp, [&](int rank) {
    ranks[rank] = std::make_unique<Rank>(options.device, *plan, values(), rank);
  });
  createGroups();
  const tpo_plan_t handle{plan};
  runOnThreads(plan->tp, [&](int rank) {
    require(tpo_executable_create(&handle, ranks[rank]->group, &ranks[rank]->executable));
    for (const auto &[name, target] : options.targets)
      require(tpo_executable_set_target(ranks[rank]->executable, name.c_str(), &target));
  });
}

Session::~Session() = default;

void Session::createGroups() {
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
                                    .all_gather_context = rendezvous.contextOf(rank),
                                    // What is checked must be the plan's own schedule.
                                    .trial = TPO_TRIAL_OFF};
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
    for (size_t call = 0; call < batches.size(); ++call) {
      rank.tensors.prepare(batches[call], call);
      poison(*rank.backend, *plan, plan::Arena::Shared, batches[call], rank.sharedArena().data());
    }
    rank.backend->synchronize();
  });
}

std::vector<Session::Pass> Session::passes() const {
  if (plan->isTraining())
    return {Pass::Forward, Pass::Backward};
  return {Pass::Forward};
}

void Session::runPass(Pass pass, const Batch &batch) {
  // Other calls may come between a forward and its backward, so neither arena may carry anything.
  if (pass == Pass::Backward)
    runOnThreads(plan->tp, [&](int index) {
      Rank &rank = *ranks[index];
      poison(*rank.backend, *plan, plan::Arena::Scratch, batch, rank.tensors.view().scratch);
      poison(*rank.backend, *plan, plan::Arena::Shared, batch, rank.sharedArena().data());
      rank.backend->synchronize();
    });

  // Until every rank has launched, a thread waits for its own stream and for nothing else.
  runOnThreads(plan->tp, [&](int index) {
    Rank &rank = *ranks[index];
    rank.launch(*plan, pass, batch, /*call=*/0);
    rank.backend->synchronize();
    require(tpo_group_get_status(rank.group));
  });
}

void Session::zeroGradients() {
  if (plan->isTraining())
    runOnThreads(plan->tp, [&](int rank) { ranks[rank]->tensors.zeroGradients(); });
}

std::vector<Output> Session::accumulate(const Batch &batch) {
  prepare({&batch, 1});
  for (const Pass pass : passes())
    runPass(pass, batch);

  std::vector<Output> results(resultTensorsOf(*plan).size());
  for (size_t index = 0; index < results.size(); ++index)
    for (const auto &rank : ranks)
      results[index].push_back(rank->tensors.download(batch, index));
  return results;
}

std::vector<Output> Session::gradients() const {
  std::vector<Output> gradients;
  for (const Parameter &parameter : trainedParametersOf(*plan))
    gradients.push_back(gradientOf(parameter));
  return gradients;
}

Output Session::gradientOf(const Parameter &parameter) const {
  Output gradient;
  for (const auto &rank : ranks)
    gradient.push_back(rank->tensors.downloadGradient(parameter));
  return gradient;
}

Slice Session::gradientOn(int rank, const Parameter &parameter) const {
  return ranks[rank]->tensors.downloadGradient(parameter);
}

std::vector<Output> Session::run(const Batch &batch) {
  zeroGradients();
  std::vector<Output> results = accumulate(batch);
  std::ranges::move(gradients(), std::back_inserter(results));
  return results;
}

std::vector<std::vector<Outcome>> Session::runBackToBack(std::span<const Batch> batches) {
  prepare(batches);
  std::vector outcomes(batches.size(), std::vector<Outcome>(plan->tp));
  runOnThreads(plan->tp, [&](int index) {
    for (const Pass pass : passes())
      for (size_t call = 0; call < batches.size(); ++call) {
        try {
          ranks[index]->launch(*plan, pass, batches[call], call);
        } catch (const Error &error) {
          outcomes[call][index].failure = error;
        }
      }
    ranks[index]->backend->synchronize();
  });

  const size_t results = resultTensorsOf(*plan).size();
  for (size_t call = 0; call < batches.size(); ++call)
    for (int rank = 0; rank < plan->tp; ++rank)
      for (size_t index = 0; index < results; ++index)
        outcomes[call][rank].outputs.push_back(
            ranks[rank]->tensors.download(batches[call], index, call));
  return outcomes;
}

Verdict Session::check(const Batch &batch, const std::vector<Output> &results,
                       std::vector<HostMatrix> *gradientSums) {
  const size_t repeatable = hasRepeatableGradients()
                                ? results.size()
                                : plan->tensorsWith(plan::Tensor::Role::Output).size();
  const bool isRerunIdentical =
      std::equal(results.begin(), results.begin() + repeatable, run(batch).begin());

  Backend &backend = *ranks.front()->backend;
  std::vector<HostMatrix> exact =
      runReference(backend, *plan, values(), batch, std::nullopt, options.referenceTargets);
  std::vector<Expected> expected = expectResults(*plan, exact);
  std::ranges::copy(expectGradients(*plan, std::span(exact).subspan(expected.size())),
                    std::back_inserter(expected));
  Verdict verdict = judge(precisionOf(*plan), results, expected, [&](int sample) {
    return runReference(backend, *plan, values(), batch, Rounding{precisionOf(*plan), sample},
                        options.referenceTargets);
  });
  verdict.isRerunIdentical = isRerunIdentical;
  if (gradientSums)
    addGradients(*plan, std::move(exact), *gradientSums);
  return verdict;
}

Verdict Session::checkAccumulation(std::span<const Batch> batches,
                                   std::span<const HostMatrix> gradientSums) {
  zeroGradients();
  for (const Batch &batch : batches)
    accumulate(batch);
  return judge(
      precisionOf(*plan), gradients(), expectGradients(*plan, gradientSums), [&](int sample) {
        std::vector<HostMatrix> sums;
        for (const Batch &batch : batches)
          addGradients(*plan,
                       runReference(*ranks.front()->backend, *plan, values(), batch,
                                    Rounding{precisionOf(*plan), sample}, options.referenceTargets),
                       sums);
        return sums;
      });
}

bool Session::hasRepeatableGradients() const {
  return options.device == TPO_DEVICE_CPU || plan->isDeterministic;
}

int64_t Session::allocatedBytes() const {
  int64_t most = 0;
  for (const auto &rank : ranks) {
    tpo_executable_info_t kernels{sizeof(tpo_executable_info_t)};
    require(tpo_executable_get_info(rank->executable, &kernels));
    most = std::max(most, rank->tensors.allocatedBytes() + std::ssize(rank->sharedArena()) +
                              kernels.device_bytes);
  }
  return most;
}

} // namespace tpo::harness
