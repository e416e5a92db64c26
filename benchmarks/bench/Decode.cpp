// A decode step of one rank as a CUDA graph: on the paced links, and with no transfers beside the
// time that reading its weights takes.
#include "bench/ReadAll.h"
#include "bench/ranks/PacedLink.h"
#include "device/cuda/CudaDevice.h"
#include "plan/json/PlanJson.h"
#include "tpo/Network/Model.h"

#include <list>

namespace tpo::bench {
namespace {

using namespace runtime;
using cuda::check;

/// Stands in for the engine's attention, and for transfers where those are not timed.
struct Interlude {
  /// Another library's kernel keeps tpo's kernels on either side of it from overlapping.
  void enqueue(void *output, int64_t bytes) const {
    if (isKernel)
      fillRandomly(backend, dtype, output, bytes);
  }

  harness::Backend &backend;
  plan::DType dtype;
  bool isKernel = true;
  int attentions = 0;
};

int attend(void *context, const tpo_attention_call_t *call) {
  auto &interlude = *static_cast<Interlude *>(context);
  interlude.attentions = call->layer + 1;
  interlude.enqueue(call->output, call->batch->sequence_count * call->output_pitch * 2);
  return 0;
}

class IdleLink final : public Transport {
public:
  IdleLink(Device &device, int64_t bytes, const Interlude &interlude)
      : arena(device.allocate(bytes)), bytes(bytes), interlude(interlude) {}

  [[nodiscard]] std::span<std::byte> sharedArena() const override {
    return {arena.get(), static_cast<size_t>(bytes)};
  }
  void send(int /*lane*/, std::span<const Message> /*messages*/) override {}
  void signal(int /*lane*/, std::span<const SignalCount> /*counts*/) override {}
  void wait(int /*lane*/, std::span<const SignalCount> /*counts*/) override {}
  void collective(int /*lane*/, plan::CollectiveKind /*kind*/, int64_t /*wholeBytes*/,
                  std::span<const Message> /*messages*/) override {
    interlude.enqueue(arena.get(), 2);
  }
  [[nodiscard]] const char *whyNotCapturable() const override { return nullptr; }

private:
  Memory arena;
  int64_t bytes;
  const Interlude &interlude;
};

using Graph = cuda::Owned<cudaGraphExec_t, cudaGraphExecDestroy>;

Graph capture(MirroredRank &rank, cudaStream_t stream) {
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal), "start a capture");
  rank.launch();
  cudaGraph_t captured = nullptr;
  check(cudaStreamEndCapture(stream, &captured), "end a capture");
  const cuda::Owned<cudaGraph_t, cudaGraphDestroy> owner(captured);
  cudaGraphExec_t graph = nullptr;
  check(cudaGraphInstantiate(&graph, captured), "instantiate a graph");
  return Graph(graph);
}

double publishedAllReduceMicros(const Cluster &cluster, const plan::Plan &model, int64_t tokens) {
  const plan::Shape &hidden =
      model.tensors[model.tensorsWith(plan::Tensor::Role::Input).front()].shape;
  const auto bytes =
      static_cast<double>(tokens * hidden.columnsOn(0, model.tp) * model.elementBytes(hidden));
  const std::optional<double> micros = network::curveMicros(
      cluster.topology, {network::Op::AllReduce, cluster.topology.pack(model.tp), bytes});
  if (!micros)
    throw Error(ErrorKind::InvalidArgument, cluster.name,
                " has no all_reduce curve for tp=", model.tp);
  return *micros;
}

} // namespace

Json timeDecodeSteps(const Request &request) {
  const auto backend = harness::createBackend(TPO_DEVICE_CUDA);
  auto *const stream = static_cast<cudaStream_t>(backend->stream());
  const auto model = std::make_shared<const plan::Plan>(plan::loadPlan(request.plans.at("serial")));
  Interlude interlude{*backend, model->dtype};
  MirroredRank rank(*backend, model, [&](const auto &device, const plan::Plan &plan) {
    return std::make_unique<IdleLink>(*device, plan.sharedBytes, interlude);
  });
  rank.setAttention(attend, &interlude);
  PacedLink link(*backend, request.cluster);
  MirroredRanks paced;
  for (const auto &[name, path] : request.plans)
    if (name != "serial")
      (paced[name] = link.connect(plan::loadPlan(path)))->setAttention(attend, &interlude);
  const int64_t weightBytes = model->weightBytesOn(0);
  const Memory sameSize = cuda::allocate(weightBytes);
  fillRandomly(*backend, model->dtype, sameSize.get(), weightBytes);

  Json rows = Json::array();
  for (const int64_t tokens : request.tokens) {
    rank.prepare(std::vector<int64_t>(tokens, 1));
    // Leaves numbers where attention's results belong.
    interlude.isKernel = true;
    rank.launch();
    const Graph interrupted = capture(rank, stream);
    interlude.isKernel = false;
    const Graph unbroken = capture(rank, stream);
    const int layers = interlude.attentions;

    Stopwatch stopwatch(stream);
    const auto replay = [&](const Graph &graph) {
      rank.prepareReplay();
      check(cudaGraphLaunch(graph.get(), stream), "replay a graph");
    };
    const auto read = [&] { launchReadAll(sameSize.get(), weightBytes / 16 * 16, stream); };
    // Under it the host gets ahead, as it does under an engine's previous step.
    stopwatch.leadWith(read);
    stopwatch.add("read", read, layers);
    stopwatch.add("unbroken", [&] { replay(unbroken); }, layers);
    stopwatch.add("interrupted", [&] { replay(interrupted); }, layers);
    interlude.isKernel = true;
    std::list<Graph> graphs;
    for (const auto &[name, each] : paced)
      for (const bool isHarsh : {false, true}) {
        each->prepare(std::vector<int64_t>(tokens, 1));
        link.setHarsh(isHarsh);
        const Graph &graph = graphs.emplace_back(capture(*each, stream));
        stopwatch.add(
            name + (isHarsh ? " on harsh" : ""),
            [&graph, stream, &each = *each] {
              each.prepareReplay();
              check(cudaGraphLaunch(graph.get(), stream), "replay a graph");
            },
            layers);
      }
    const auto times = stopwatch.run(request.rounds);
    replay(unbroken);
    rank.requireFiniteOutputs();
    rows.push_back({{"tokens", tokens},
                    {"weight_mb", static_cast<double>(weightBytes) / 1e6 / layers},
                    {"read_us", times.at("read").micros},
                    {"us", times.at("unbroken").micros},
                    {"interrupted_us", times.at("interrupted").micros},
                    {"nccl_us", publishedAllReduceMicros(request.cluster, *model, tokens)}});
    for (const auto &[name, each] : paced) {
      each->requireFiniteOutputs();
      rows.back()["paced_us"][name] = times.at(name).micros;
      rows.back()["harsh_us"][name] = times.at(name + " on harsh").micros;
      rows.back()["schedule"][name] =
          describeSchedule(loadRegion(request.plans.at(name), 1), tokens);
    }
  }
  return {{"sizes", sizesOf(loadRegion(request.plans.at("serial"), 1))}, {"rows", rows}};
}

} // namespace tpo::bench
