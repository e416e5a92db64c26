// What one layer costs the GPU with no transfers, and what it costs the host.
#include "bench/ranks/PacedLink.h"
#include "device/cuda/CudaDevice.h"
#include "kernels/Kernels.h"

namespace tpo::bench {
namespace {

/// As in pytorch_layer.py, so that the GPU rests as long between samples and runs as long in them.
constexpr int64_t leadBytes = int64_t{256} << 20;
constexpr int layersPerSample = 3;

} // namespace

Json sizesOf(const plan::Plan &layer) {
  const plan::Function &region = layer.functions[0];
  const auto gemms = launchesOf(kernels::gemm, region);
  const auto heads = launchesOf(kernels::qkNormRope, region);
  if (gemms.size() != 4 || heads.size() != 1)
    throw Error(ErrorKind::InvalidArgument, "the serial plan's region is not a decoder layer's");
  const plan::WeightShape &down = region.weights[gemms[2][kernels::gemm.weight]];
  const plan::WeightShape &qkv = region.weights[gemms[3][kernels::gemm.weight]];
  const int64_t headDim = heads[0][kernels::qkNormRope.headDim];
  return {{"tp", layer.tp},
          {"hidden", qkv.columns.size},
          {"inner", down.columns.on(0, layer.tp).count},
          {"heads", qkv.parts.at(0).on(0, layer.tp).count / headDim},
          {"key_heads", qkv.parts.at(1).on(0, layer.tp).count / headDim},
          {"head_dim", headDim},
          {"norms_heads", heads[0].has(kernels::qkNormRope.sections[0].function.norm)}};
}

Json timeLayers(const Request &request) {
  const auto backend = harness::createBackend(TPO_DEVICE_CUDA);
  auto *const stream = static_cast<cudaStream_t>(backend->stream());
  const auto rank = createComputeOnlyRank(
      *backend, std::make_shared<const plan::Plan>(
                    loadRegion(request.plans.at("serial"), layersPerSample, Span::Layer)));
  const HostLink link(*runtime::createCudaDevice(0), stream, leadBytes);

  Json rows = Json::array();
  for (const int64_t tokens : request.tokens) {
    const int64_t length = std::min(tokens, request.sequenceLength);
    if (tokens % length != 0)
      throw Error(ErrorKind::InvalidArgument, tokens, " tokens are not whole sequences of ", length,
                  "; give a multiple of --length");
    rank->prepare(std::vector(tokens / length, length));
    Stopwatch stopwatch(stream);
    stopwatch.leadWith([&] { link.upload(leadBytes); });
    stopwatch.add("layer", [&] { rank->launch(); }, layersPerSample);
    const auto times = stopwatch.run(request.rounds, [&] { rank->refillPeersRows(); });
    rank->requireFiniteOutputs();
    rows.push_back({{"tokens", tokens}, {"length", length}, {"us", times.at("layer").micros}});
  }
  return {{"sizes", sizesOf(*rank->region)}, {"rows", rows}};
}

Json timeHost(const Request &request) {
  const auto backend = harness::createBackend(TPO_DEVICE_CUDA);
  auto *const stream = static_cast<cudaStream_t>(backend->stream());
  PacedLink link(*backend, request.cluster);
  const MirroredRanks ranks = link.connect(request.plans, Span::Layer);
  // Behind this copy, a slow host cannot add to the GPU's time.
  const HostLink lead(*runtime::createCudaDevice(0), stream, leadBytes);
  Stopwatch stopwatch(stream);
  stopwatch.leadWith([&] { lead.upload(leadBytes); });

  Json rows = Json::array();
  for (const auto &[strategy, rank] : ranks) {
    const int64_t capacity = rank->region->maxTokens;
    rank->prepare({capacity});
    for (const int64_t tokens : request.tokens) {
      const int64_t first = std::min(tokens, capacity + 1 - request.rounds);
      std::vector<double> micros;
      std::vector<double> hostMicros;
      for (int64_t count = first; count < first + request.rounds; ++count) {
        const auto launch = [&, &rank = rank] { rank->launch(count); };
        const Measurement taken = stopwatch.sample(launch, 1);
        micros.push_back(taken.micros / PacedLink::callsPerLaunch);
        hostMicros.push_back(taken.hostMicros / PacedLink::callsPerLaunch);
      }
      rows.push_back({{"strategy", strategy},
                      {"tokens", tokens},
                      {"host_us", median(hostMicros)},
                      {"gpu_us", median(micros)}});
    }
  }
  return rows;
}

} // namespace tpo::bench
