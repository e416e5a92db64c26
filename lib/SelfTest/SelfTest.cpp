#include "tpo/SelfTest/SelfTest.h"

#include "Plans.h"
#include "Trials.h"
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

} // namespace

Report testJob(Job &job, const Options &options) {
  tpo_group_options_t group = job.groupOptions();
  group.device = options.device;
  group.cuda_ordinal = TPO_CURRENT_GPU;
  group.transport = options.transport;
  const bool isGpu = options.device == TPO_DEVICE_CUDA;
  const std::vector<int64_t> &counts = options.tokenCounts;

  const runtime::Bootstrap bootstrap(group);
  const std::vector<std::string> strategies = {"serial", "chunked", "pipelined", "fused", "auto"};
  std::string gpu;
  std::vector<std::string> texts(strategies.size());
  bootstrap.together([&] {
    gpu = isGpu ? chooseGpu(job.localRank) : "";
    if (job.rank == 0)
      texts = compilePlans(
          {options.model, options.cluster, gpu, job.size, std::ranges::max(counts)}, strategies);
  });
  std::vector<std::shared_ptr<const plan::Plan>> plans;
  for (const std::string &text : texts) {
    const plan::Plan &plan = *plans.emplace_back(
        std::make_shared<const plan::Plan>(plan::parsePlan(job.broadcast(text))));
    group.shared_bytes =
        std::max({group.shared_bytes, plan.sharedBytes, gatheredBytes(plan, plan.maxTokens)});
  }

  const Cluster cluster =
      requireCluster(options.cluster.empty() ? plans.front()->cluster : options.cluster);
  Trials trials(group, cluster, options.rounds);
  Report report{.ranks = job.size,
                .hasOwnGpus = isGpu && std::ranges::max(
                                           bootstrap.allGather(trials.info().ranks_on_device)) == 1,
                .device = isGpu ? gpu : "CPU",
                .model = options.model.empty() ? "a small model" : options.model,
                .cluster = cluster.name,
                .transport = trials.info().report};
  for (const auto &[strategy, plan] : llvm::zip_equal(strategies, plans))
    llvm::append_range(report.plans, trials.run(plan, strategy, counts));
  std::ranges::sort(report.plans, {}, [&](const PlanRow &row) {
    return std::pair(row.tokens, std::ranges::find(strategies, row.strategy));
  });
  for (const int64_t count : counts)
    report.links.push_back(trials.timeAllGather(gatheredBytes(*plans.front(), count)));
  return report;
}

} // namespace tpo::selftest
