#include "runtime/transport/Engine.h"

#include "api/Handles.h"
#include "harness/check/Compare.h"
#include "harness/reference/Reference.h"
#include "plan/json/PlanJson.h"
#include "support/Posix.h"
#include "transport/watchdog/Watchdog.h"

namespace tpo::test {

using harness::Batch;
using harness::require;

std::string nameOf(Link link) {
  return std::array{"cpu", "cuda_ipc", "cuda_nccl"}[static_cast<size_t>(link)];
}

void poseAsHost(int index) {
  setenv("NCCL_HOSTID", concat("host", index).c_str(), 1);
  setenv("NCCL_SOCKET_IFNAME", "=lo", 1);
  setenv("NCCL_IB_DISABLE", "1", 1);
}

TemporaryFolder::TemporaryFolder()
    : path(std::filesystem::path(testing::TempDir()) / concat("tpo-test-", randomToken())) {
  std::filesystem::create_directory(path);
}

Member::Member(const Exchange &exchange, int rank, Link link, const Adjust &adjust)
    : exchange(exchange), rank(rank), backend(harness::createBackend(deviceOf(link))) {
  // The choice is left to tpo, so NCCL is reached by falling back.
  if (link == Link::Nccl)
    poseAsHost(getpid());
  tpo_group_options_t options{
      .struct_size = sizeof(options),
      .rank = rank,
      .size = exchange.size,
      .device = deviceOf(link),
      .shared_bytes = int64_t{8} << 20,
      .all_gather =
          [](void *context, const void *mine, void *everyone, size_t bytes) {
            const auto &self = *static_cast<Member *>(context);
            self.exchange.allGather(self.rank, mine, everyone, bytes);
            return 0;
          },
      .all_gather_context = this,
      // Most tests are of the plan's own schedule.
      .trial = TPO_TRIAL_OFF};
  if (adjust)
    adjust(options);
  require(tpo_group_create(&options, &group));
  EXPECT_EQ(info().transport, link == Link::Nccl ? TPO_TRANSPORT_NCCL : TPO_TRANSPORT_PEER)
      << info().report;
}

tpo_group_info_t Member::info() const {
  tpo_group_info_t info{sizeof(info)};
  require(tpo_group_get_info(group, &info));
  return info;
}

void Member::shortenDeadline(std::chrono::milliseconds deadline) const {
  exchange.barrier();
  group->group->transport->watchdog()->setDeadline(deadline);
}

void Member::awaitFailure() const {
  while (tpo_group_get_status(group) == TPO_OK)
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
}

Model::Model(Member &member, plan::Plan source)
    : member(member), plan(std::make_shared<const plan::Plan>(std::move(source))), seeds(*plan, 0),
      tensors(*member.backend, *plan, {seeds}, member.rank) {
  const tpo_plan_t handle{plan};
  require(tpo_executable_create(&handle, member.group, &executable));
}

tpo_status_t Model::launch(const Batch &batch, size_t call) {
  const tpo_batch_t request = batch.view();
  const tpo_tensors_t memory = tensors.view(call);
  tpo_stream_t stream = member.backend->stream();
  if (!plan->isTraining())
    return tpo_executable_launch(executable, &request, &memory, stream);

  const std::span<std::byte> saved = tensors.saved(call);
  const tpo_gradients_t gradients = tensors.gradients(call);
  require(tpo_executable_forward(executable, &request, &memory, saved.data(), std::ssize(saved),
                                 stream));
  return tpo_executable_backward(executable, &request, &memory, &gradients, saved.data(),
                                 std::ssize(saved), stream);
}

tpo_status_t Model::finish() {
  member.backend->synchronize();
  return tpo_group_get_status(member.group);
}

void Model::expectToRun(const std::vector<Batch> &batches) {
  tensors.reserveCalls(batches.size());
  for (size_t call = 0; call < batches.size(); ++call)
    tensors.prepare(batches[call], call);
  for (size_t call = 0; call < batches.size(); ++call)
    require(launch(batches[call], call));
  require(finish());
  for (size_t call = 0; call < batches.size(); ++call)
    expectRight(batches[call], call);
}

void Model::expectRight(const Batch &batch, size_t call) {
  if (batch.tokens() == 0)
    return;
  const auto expected = runReference(*member.backend, *plan, {seeds}, batch);
  std::vector<harness::Output> results(harness::resultTensorsOf(*plan).size());
  for (size_t index = 0; index < results.size(); ++index)
    results[index] = {tensors.download(batch, index, call)};
  std::vector<harness::Output> gradients;
  for (const harness::Parameter &parameter : harness::trainedParametersOf(*plan))
    gradients.push_back({tensors.downloadGradient(parameter)});

  harness::Comparison comparison =
      compareResults(*plan, results, std::span(expected).first(results.size()));
  comparison.merge(compareGradients(*plan, gradients, std::span(expected).last(gradients.size())));
  EXPECT_TRUE(comparison.passes(plan->dtype))
      << "batch " << batch.number << " of " << batch.tokens() << " tokens has an error of "
      << comparison.relativeError << " in " << comparison.worstTensor << ", and "
      << comparison.rowError << " in row " << comparison.worstRow;
}

void Model::expectNaN(const Batch &batch) const {
  const std::vector<std::byte> bytes = tensors.download(batch, 0).bytes;
  EXPECT_FALSE(bytes.empty());
  EXPECT_EQ(std::ranges::count(bytes, std::byte{runtime::nanByte}), std::ssize(bytes));
}

plan::Plan planFor(const std::string &strategy, int tp) {
  const char *moved = std::getenv("TPO_PLANS_DIR");
  return plan::loadPlan(concat(moved ? moved : TPO_PLANS_DIR, "/", strategy, "-tp", tp, ".json"));
}

std::vector<Batch> drawBatches(const plan::Plan &plan, Link link, int count) {
  const int64_t most = std::min(plan.maxTokens, link == Link::SharedMemory ? 120 : plan.maxTokens);
  std::vector<Batch> batches = {
      {{most}, std::vector<int64_t>(plan.tp)}, {{0, 1}, {}, 1}, {{}, {}, 2}};
  batches.front().shardRows.back() = most;

  std::mt19937_64 random(count);
  const auto split = [&](int64_t total, int64_t pieces) {
    std::vector<int64_t> shares;
    for (; pieces > 1; --pieces)
      total -= shares.emplace_back(std::uniform_int_distribution<int64_t>(0, total)(random));
    shares.push_back(total);
    std::ranges::shuffle(shares, random);
    return shares;
  };
  for (int64_t number = std::ssize(batches); number < count; ++number) {
    const int64_t tokens = std::uniform_int_distribution<int64_t>(most / 2, most)(random);
    batches.push_back({split(tokens, 3),
                       number % 2 == 0 ? std::vector<int64_t>() : split(tokens, plan.tp), number});
  }
  return batches;
}

} // namespace tpo::test
