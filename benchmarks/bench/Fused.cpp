#include "bench/Benchmarks.h"
#include "bench/PlainRegion.h"
#include "device/cuda/fused/FusedGemm.h"
#include "harness/check/Compare.h"
#include "kernels/gemm/cuda/Gemms.h"

namespace tpo::bench {

using namespace runtime;

namespace {

constexpr auto dtype = plan::DType::BF16;
constexpr int partCount = 4;
constexpr int spareSms = 2;

struct Layer {
  int64_t columns;
  int64_t depth;
  /// After an all-gather a GEMM waits in the kernel for its rows. Before a reduce-scatter it
  /// announces them.
  bool hasInKernelWaits;
};

/// One rank of TP8: Qwen3-32B's QKV, projection, fc1 and fc2, and Llama-3-70B's fc1 and fc2.
constexpr std::array<Layer, 6> layers = {{{1280, 5120, true},
                                          {5120, 1024, false},
                                          {6400, 5120, true},
                                          {5120, 3200, false},
                                          {7168, 8192, true},
                                          {8192, 3584, false}}};
constexpr std::array<int64_t, 4> tokenCounts = {1024, 4096, 5003, 16384};

harness::Slice download(harness::Backend &backend, const GemmCall &call) {
  harness::Slice slice{dtype, {0, call.rows}, {{0, call.output.columns}}};
  slice.bytes.resize(2 * call.rows * call.output.columns);
  backend.copy(slice.bytes.data(), call.output.data, std::ssize(slice.bytes));
  return slice;
}

Json timeShape(harness::Backend &backend, const cuda::FusedGemm &fused, Layer layer, int64_t rows,
               int rounds) {
  auto *const stream = static_cast<cudaStream_t>(backend.stream());
  const auto random = [&](int64_t elements, float radius) {
    harness::Buffer buffer = backend.allocate(2 * elements);
    fillRandomly(backend, dtype, buffer.get(), 2 * elements, radius);
    return buffer;
  };
  const auto input = random(rows * layer.depth, 1.7F);
  const auto weight =
      random(layer.columns * layer.depth, std::sqrt(3.0F / static_cast<float>(layer.depth)));
  const auto output = backend.allocate(2 * rows * layer.columns);
  const GemmCall call{rows,
                      {input.get(), layer.depth, layer.depth},
                      weight.get(),
                      nullptr,
                      {output.get(), layer.columns, layer.columns}};

  // The waits are satisfied from the start, and nothing listens to the announcements.
  const auto counters = backend.allocate(partCount * 128);
  backend.fillWithNaN(counters.get(), partCount * 128);
  std::vector<GemmPart> parts;
  for (int part = 0; part < partCount; ++part) {
    auto *const counter = static_cast<uint32_t *>(counters.get()) + (part * 32);
    parts.push_back({plan::evenShare(rows, partCount, part),
                     {layer.hasInKernelWaits && part > 0 ? counter : nullptr, ~0U},
                     !layer.hasInKernelWaits && part + 1 < partCount ? counter : nullptr});
  }
  const int sms = cuda::currentDeviceAttribute(cudaDevAttrMultiProcessorCount) -
                  (layer.hasInKernelWaits ? spareSms : 0);
  const size_t chosen = cuda::FusedGemm::chooseWidth(call, parts, sms);

  cuda::Gemms library(dtype, rows);
  library.prepare({call.input, call.output});
  library.launch(call, stream);
  const harness::HostMatrix expected = harness::assemble({download(backend, call)});
  backend.fillWithNaN(output.get(), 2 * rows * layer.columns);
  fused.launch(call, parts, sms, chosen, stream);
  const harness::Slice actual = download(backend, call);
  const harness::Comparison comparison = harness::compare({&actual, 1}, expected);
  if (!comparison.passes(dtype))
    throw Error(ErrorKind::Device, "the fused GEMM of ", rows, " x ", layer.columns, " x ",
                layer.depth, " differs from cuBLASLt's by ", comparison.relativeError);

  Stopwatch stopwatch(stream);
  stopwatch.add("library", [&] { library.launch(call, stream); });
  for (size_t index = 0; index < cuda::fused::tileWidths.size(); ++index)
    stopwatch.add(concat(index), [&, index] { fused.launch(call, parts, sms, index, stream); });
  const auto times = stopwatch.run(rounds);

  Json row = {{"m", rows},
              {"n", layer.columns},
              {"k", layer.depth},
              {"cublaslt_us", times.at("library").micros},
              {"fused_us", times.at(concat(chosen)).micros},
              {"fused_host_us", times.at(concat(chosen)).hostMicros},
              {"sms", sms},
              {"tile_width", cuda::fused::tileWidths[chosen]}};
  for (size_t index = 0; index < cuda::fused::tileWidths.size(); ++index)
    row["width_us"][concat(cuda::fused::tileWidths[index])] = times.at(concat(index)).micros;
  return row;
}

} // namespace

Json timeFusedGemms(int rounds) {
  const auto backend = harness::createBackend(TPO_DEVICE_CUDA);
  const auto fused = cuda::FusedGemm::create(dtype);
  if (!fused)
    throw Error(ErrorKind::Unsupported, "the fused GEMM needs a Hopper GPU");
  Json rows = Json::array();
  for (const Layer &layer : layers)
    for (const int64_t tokens : tokenCounts)
      rows.push_back(timeShape(*backend, *fused, layer, tokens, rounds));
  return {{"gemms", rows}};
}

} // namespace tpo::bench
