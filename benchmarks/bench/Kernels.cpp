#include "bench/Benchmarks.h"
#include "bench/PlainRegion.h"
#include "bench/ranks/Region.h"
#include "device/cuda/CudaDevice.h"
#include "tpo/Simulator/StepCost.h"

#include <deque>

namespace tpo::bench {
namespace {

/// Each kernel takes turns over this many sets of operands, so that the L2 cache holds none.
constexpr int operandSets = 6;
constexpr int64_t copyBytes = int64_t{1} << 30;

} // namespace

Json timeKernels(const Request &request) {
  const auto backend = harness::createBackend(TPO_DEVICE_CUDA);
  auto *const stream = static_cast<cudaStream_t>(backend->stream());
  const plan::Plan region = loadRegion(request.plans.at("serial"), 1);
  const HostLink link(*runtime::createCudaDevice(0), stream, int64_t{64} << 20);
  const harness::Buffer source = backend->allocate(copyBytes);
  const harness::Buffer destination = backend->allocate(copyBytes);
  fillRandomly(*backend, region.dtype, source.get(), copyBytes);

  Json gemms = Json::array();
  Json rowKernels = Json::array();
  for (const int64_t tokens : request.tokens) {
    std::deque<PlainRegion> sets;
    for (int set = 0; set < operandSets; ++set) {
      PlainRegion &plain = sets.emplace_back(*backend, region, tokens);
      plain.kernels.insert(plain.kernels.end(), {plain.gather, plain.map});
    }
    const auto &kernels = sets.front().kernels;

    Stopwatch stopwatch(stream);
    stopwatch.leadWith([&] { link.upload(link.bytes); });
    for (size_t index = 0; index < kernels.size(); ++index)
      stopwatch.add(kernels[index].name, [&sets, index, turn = 0]() mutable {
        sets[turn++ % operandSets].kernels[index].enqueue();
      });
    stopwatch.add("copy", [&] {
      runtime::cuda::check(
          cudaMemcpyAsync(destination.get(), source.get(), copyBytes, cudaMemcpyDefault, stream),
          "copy");
    });
    const auto times = stopwatch.run(request.rounds);

    for (const PlainRegion::Kernel &kernel : kernels) {
      const auto [micros, hostMicros] = times.at(kernel.name);
      if (kernel.bytes == 0)
        gemms.push_back({{"m", kernel.rows},
                         {"n", kernel.columns},
                         {"k", kernel.depth},
                         {"cublaslt_us", micros},
                         {"predicted_us", gemmMicros(request.cluster, region.dtype, kernel.rows,
                                                     kernel.columns, kernel.depth)},
                         {"host_us", hostMicros}});
      else
        rowKernels.push_back({{"kernel", kernel.name},
                              {"tokens", tokens},
                              {"us", micros},
                              {"gb_per_s", static_cast<double>(kernel.bytes) / micros / 1e3},
                              {"copy_gb_per_s", 2 * copyBytes / times.at("copy").micros / 1e3},
                              {"host_us", hostMicros}});
    }
  }
  return {{"gemms", gemms}, {"row_kernels", rowKernels}};
}

} // namespace tpo::bench
