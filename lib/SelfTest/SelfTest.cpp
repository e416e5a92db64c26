#include "tpo/SelfTest/SelfTest.h"

#include "Plans.h"
#include "Profile.h"
#include "Runs.h"
#include "plan/json/PlanJson.h"
#include "support/Digest.h"
#include "tpo/Simulator/ChooseCluster.h"
#include "transport/nccl/Settings.h"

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

/// Only rank 0 compiles, so the model and the profile may differ.
void requireSameOptions(const runtime::Bootstrap &bootstrap, const Options &options) {
  Digest digest;
  for (const int64_t count : options.tokenCounts)
    digest.add(count);
  digest.add(options.rounds).add(options.device).add(options.transport);
  const std::vector<uint64_t> digests = bootstrap.allGather(digest.value());
  if (const auto odd = std::ranges::adjacent_find(digests, std::not_equal_to());
      odd != digests.end())
    throw Error(ErrorKind::InvalidArgument, "rank ", odd + 1 - digests.begin(),
                " has other options than rank 0; give every rank the same --tokens, --rounds, "
                "--device and --transport");
}

std::map<std::string, std::string> describeSetting() {
  std::map<std::string, std::string> setting = runtime::readNcclSettings();
  setting["tpo"] = TPO_VERSION_TEXT;
  for (const char *name :
       {"CUDA_DEVICE_MAX_CONNECTIONS", "CUDA_LAUNCH_BLOCKING", "CUDA_VISIBLE_DEVICES"})
    if (const char *value = std::getenv(name))
      setting[name] = value;
#ifdef TPO_HAS_CUDA
  const auto nameOf = [](int version) { return concat(version / 1000, ".", version % 1000 / 10); };
  setting["cuda"] = nameOf(CUDART_VERSION);
  if (int driver = 0; cudaDriverGetVersion(&driver) == cudaSuccess && driver > 0)
    setting["driver_cuda"] = nameOf(driver);
#endif
  return setting;
}

} // namespace

void testJob(Job &job, const Options &options, Report &report,
             const std::function<void(const std::string &)> &onStage) {
  tpo_group_options_t group = job.groupOptions();
  group.device = options.device;
  group.cuda_ordinal = TPO_CURRENT_GPU;
  group.transport = options.transport;
  group.deadline_ms = options.deadlineSeconds * 1000;
  const bool isGpu = options.device == TPO_DEVICE_CUDA;
  const std::vector<int64_t> &counts = options.tokenCounts;

  const runtime::Bootstrap bootstrap(group);
  const std::vector<std::string> strategies = {"serial", "chunked", "pipelined",
                                               "fused",  "direct",  "auto"};
  std::string gpu;
  std::vector<std::string> texts(strategies.size());
  report.ranks = job.size;
  report.model = options.model;
  if (report.model.empty())
    report.model = isGpu ? concat("a model for ", job.size, " ranks") : "a small model";
  report.setting.merge(describeSetting());
  requireSameOptions(bootstrap, options);
  bootstrap.together([&] { gpu = isGpu ? chooseGpu(job.localRank) : ""; });
  report.device = isGpu ? gpu : "CPU";
  onStage("starting up, and compiling");
  std::unique_ptr<tpo_group_t> probe = isGpu ? probeLinks(group) : nullptr;
  const std::string links = probe ? probe->report.links : "";
  report.transport = probe ? probe->report.text : "";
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
  report.hasOwnGpus =
      isGpu && std::ranges::max(bootstrap.allGather(runs.info().ranks_on_device)) == 1;
  report.cluster = cluster.name;
  report.transport = runs.info().report;
  report.warning = runs.info().warning;
  onStage("timing all-gathers over " + report.transport);
  for (const int64_t count : counts)
    report.links.push_back(runs.timeAllGather(gatheredBytes(*plans.front(), count)));
  for (int64_t bytes = int64_t{64} << 10; bytes <= sweptBytes; bytes *= 4)
    report.sweep.push_back(runs.timeAllGather(bytes));
  report.smallCosts = runs.timeSmallTransfers();
  for (const auto &[strategy, plan] : llvm::zip_equal(strategies, plans)) {
    onStage("running " + strategy);
    llvm::append_range(report.plans, runs.run(plan, strategy, counts));
  }
  std::ranges::sort(report.plans, {}, [&](const PlanRow &row) {
    return std::pair(row.tokens, std::ranges::find(strategies, row.strategy));
  });
  onStage("running a trial of auto");
  const runtime::TrialVerdict verdict = runs.tryAfresh(plans.back());
  report.trial = verdict.report();
  report.isTrialWrong = verdict.isWrong();
  // Lost times say nothing where ranks share a processor.
  report.trialWarning = report.hasOwnGpus || verdict.isWrong() ? verdict.warning() : "";
  report.profile = profileFrom(report, cluster);
}

} // namespace tpo::selftest
