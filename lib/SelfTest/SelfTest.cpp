#include "tpo/SelfTest/SelfTest.h"

#include "Plans.h"
#include "Profile.h"
#include "Runs.h"
#include "plan/json/PlanJson.h"
#include "tpo/Simulator/ChooseCluster.h"

#ifdef TPO_HAS_CUDA
#include "device/cuda/CudaSupport.h"
#endif

namespace tpo::selftest {
namespace {

/// Makes one current, and returns its name.
std::string chooseGpu([[maybe_unused]] int localRank) {
  std::string name;
#ifdef TPO_HAS_CUDA
  if (int count = 0; cudaGetDeviceCount(&count) == cudaSuccess && count > 0) {
    cudaDeviceProp properties{};
    runtime::cuda::check(cudaSetDevice(localRank % count), "select the device");
    runtime::cuda::check(cudaGetDeviceProperties(&properties, localRank % count), "query the GPU");
    name = properties.name;
  }
#endif
  harness::require(tpo_device_probe(TPO_DEVICE_CUDA));
  return name;
}

int64_t gatheredBytes(const plan::Plan &plan, int64_t count) {
  const plan::Shape &rows = plan.tensors[plan.tensorsWith(plan::Tensor::Role::Input).front()].shape;
  return count * rows.columnsOn(0, plan.tp) * plan.elementBytes(rows);
}

/// A plan's memory depends on the links, and a group's on the plan, so a first group finds them.
std::unique_ptr<tpo_group_t> probeLinks(const tpo_group_options_t &options) {
  tpo_group_t *group = nullptr;
  harness::require(tpo_group_create(&options, &group));
  return std::unique_ptr<tpo_group_t>(group);
}

} // namespace

Report testJob(Job &job, const Options &options) {
  tpo_group_options_t group = job.groupOptions();
  group.device = options.device;
  group.cuda_ordinal = TPO_CURRENT_GPU;
  group.transport = options.transport;
  const bool isGpu = options.device == TPO_DEVICE_CUDA;
  const std::vector<int64_t> &counts = options.tokenCounts;

  const runtime::Bootstrap bootstrap(group);
  const std::vector<std::string> strategies = {"serial", "chunked", "pipelined",
                                               "fused",  "direct",  "auto"};
  std::string gpu;
  std::vector<std::string> texts(strategies.size());
  bootstrap.together([&] { gpu = isGpu ? chooseGpu(job.localRank) : ""; });
  std::unique_ptr<tpo_group_t> probe = isGpu ? probeLinks(group) : nullptr;
  const std::string links = probe ? probe->report.links : "";
  bootstrap.together([&] {
    if (job.rank == 0)
      texts = compilePlans(
          {options.model, options.cluster, gpu, links, job.size, std::ranges::max(counts)},
          strategies);
  });
  const int64_t sweptBytes = int64_t{isGpu ? 64 : 1} << 20;
  group.shared_bytes = sweptBytes;
  std::vector<std::shared_ptr<const plan::Plan>> plans;
  for (const std::string &text : texts) {
    const plan::Plan &plan = *plans.emplace_back(
        std::make_shared<const plan::Plan>(plan::parsePlan(job.broadcast(text))));
    group.shared_bytes =
        std::max({group.shared_bytes, plan.sharedBytes, gatheredBytes(plan, plan.maxTokens)});
  }

  const Cluster cluster = requireCluster(plans.front()->cluster);
  group.shares_nccl_with = probe.get();
  Runs runs(group, cluster, options.rounds);
  probe.reset();
  Report report{.ranks = job.size,
                .hasOwnGpus = isGpu && std::ranges::max(
                                           bootstrap.allGather(runs.info().ranks_on_device)) == 1,
                .device = isGpu ? gpu : "CPU",
                .model = options.model.empty() ? "a small model" : options.model,
                .cluster = cluster.name,
                .transport = runs.info().report,
                .warning = runs.info().warning};
  for (const int64_t count : counts)
    report.links.push_back(runs.timeAllGather(gatheredBytes(*plans.front(), count)));
  for (int64_t bytes = int64_t{64} << 10; bytes <= sweptBytes; bytes *= 4)
    report.sweep.push_back(runs.timeAllGather(bytes));
  report.smallCosts = runs.timeSmallTransfers();
  for (const auto &[strategy, plan] : llvm::zip_equal(strategies, plans))
    llvm::append_range(report.plans, runs.run(plan, strategy, counts));
  std::ranges::sort(report.plans, {}, [&](const PlanRow &row) {
    return std::pair(row.tokens, std::ranges::find(strategies, row.strategy));
  });
  report.trial = runs.tryAfresh(plans.back());
  report.profile = profileFrom(report, cluster);
  return report;
}

} // namespace tpo::selftest
