// Checks and times every strategy on the GPUs of a job, with a process for each.
#include "Command.h"
#include "Job.h"
#include "Plans.h"
#include "Trials.h"
#include "plan/Limits.h"
#include "plan/json/PlanJson.h"

#ifdef TPO_HAS_CUDA
#include "device/cuda/CudaSupport.h"
#endif

namespace cl = llvm::cl;

namespace tpo::selftest {
namespace {

cl::OptionCategory category("Options");
const cl::cat listed(category);

TextOption model("model", listed, cl::value_desc("MODEL"),
                 cl::desc("As for tpo compile (default qwen3-32b, or a small one on the CPU)"));
TextOption tokens("tokens", listed, cl::value_desc("N,..."),
                  cl::desc("The batches (default 2048,8192, or 64,256 on the CPU)"));
TextOption device("device", listed, cl::value_desc("D"), cl::init("cuda"),
                  cl::desc("cuda (default) or cpu"));
TextOption transport("transport", listed, cl::value_desc("T"), cl::init("auto"),
                     cl::desc("auto (default), peer or nccl"));
TextOption clusterName("cluster", listed, cl::value_desc("C"),
                       cl::desc("A built-in profile or a YAML file (default by the GPU's name)"));
TextOption rounds("rounds", listed, cl::value_desc("N"), cl::init("9"),
                  cl::desc("Timings of which each figure is the median (default 9)"));
TextOption address("address", listed, cl::value_desc("HOST:PORT"),
                   cl::desc("On several hosts: where rank 0 listens"));
cl::opt<bool> json("json", listed, cl::desc("Print one JSON object"));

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

Report testJob(Job &job) {
  tpo_group_options_t options = job.groupOptions();
  options.device = parseChoice<tpo_device_t>(device, {"cpu", "cuda"});
  options.cuda_ordinal = TPO_CURRENT_GPU;
  options.transport = parseChoice<tpo_transport_t>(transport, {"auto", "peer", "nccl"});
  const bool isGpu = options.device == TPO_DEVICE_CUDA;
  if (tokens.getNumOccurrences() == 0)
    tokens = isGpu ? "2048,8192" : "64,256";
  if (model.empty() && isGpu)
    model = "qwen3-32b";
  const std::vector<int64_t> counts = parseCounts(tokens, job.size, plan::limits::tokens);
  const auto roundCount = static_cast<int>(parseCount(rounds, 1, 1000));

  const runtime::Bootstrap bootstrap(options);
  const std::vector<std::string> strategies = {"serial", "chunked", "pipelined", "fused", "auto"};
  std::string gpu;
  std::vector<std::string> texts(strategies.size());
  bootstrap.together([&] {
    gpu = isGpu ? chooseGpu(job.localRank) : "";
    if (job.rank == 0)
      texts =
          compilePlans({model, clusterName, gpu, job.size, std::ranges::max(counts)}, strategies);
  });
  std::vector<std::shared_ptr<const plan::Plan>> plans;
  for (const std::string &text : texts) {
    const plan::Plan &plan = *plans.emplace_back(
        std::make_shared<const plan::Plan>(plan::parsePlan(job.broadcast(text))));
    options.shared_bytes =
        std::max({options.shared_bytes, plan.sharedBytes, gatheredBytes(plan, plan.maxTokens)});
  }

  const Cluster cluster =
      requireCluster(clusterName.empty() ? plans.front()->cluster : clusterName.getValue());
  Trials trials(options, cluster, roundCount);
  Report report{.ranks = job.size,
                .hasOwnGpus = isGpu && std::ranges::max(
                                           bootstrap.allGather(trials.info().ranks_on_device)) == 1,
                .device = isGpu ? gpu : "CPU",
                .model = model.empty() ? "a small model" : model.getValue(),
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

void run() {
  Job job(address);
  const Report report = testJob(job);
  // A launcher ends all ranks once one has failed, so only the one that prints may.
  if (job.rank != 0)
    return;
  json ? report.printJson(llvm::outs()) : report.printText(llvm::outs());
  llvm::outs().flush();
  if (const PlanRow *wrong = report.firstWrong())
    refuse(wrong->strategy, " has a relative error of ", wrong->relativeError, " at ",
           wrong->tokens, " tokens; do not use this transport here, and try another --transport");
}

} // namespace
} // namespace tpo::selftest

int main(int argc, char **argv) {
  try {
    if (!tpo::parseCommandLine(argc, argv,
                               "Checks and times every strategy. Start it with torchrun "
                               "--no-python, mpirun or srun, with a process for each GPU.",
                               "tpo-selftest --help", &tpo::selftest::category))
      return 1;
    tpo::selftest::run();
    return 0;
  } catch (const std::exception &error) {
    // In one write, since all ranks share the stream.
    llvm::errs() << tpo::concat("error: ", error.what(), "\n");
    return 1;
  }
}
