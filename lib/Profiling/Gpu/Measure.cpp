#include "Measure.h"

#include "Profiling/Timing/Overheads.h"
#include "Progress.h"
#include "device/cuda/CudaDevice.h"

namespace tpo::profile {

using namespace runtime;

namespace {

constexpr int rounds = 41;

int attribute(cudaDeviceAttr key) {
  int value = 0;
  cuda::check(cudaDeviceGetAttribute(&value, key, 0), "query the GPU");
  return value;
}

std::optional<int> findPeer() {
  int count = 0;
  cuda::check(cudaGetDeviceCount(&count), "count the GPUs");
  for (int other = 1; other < count; ++other) {
    int hasAccess = 0;
    cuda::check(cudaDeviceCanAccessPeer(&hasAccess, 0, other), "ask for peer access");
    if (hasAccess != 0)
      return other;
  }
  return std::nullopt;
}

} // namespace

Gpu queryGpu() {
  // Its error says what to do about a missing GPU or driver.
  createCudaDevice(0);
  cudaDeviceProp properties{};
  cuda::check(cudaGetDeviceProperties(&properties, 0), "query the GPU");
  const double transfersPerSecond = 2 * 1e3 * attribute(cudaDevAttrMemoryClockRate);
  return {properties.name, properties.multiProcessorCount,
          static_cast<int64_t>(properties.totalGlobalMem),
          transfersPerSecond * attribute(cudaDevAttrGlobalMemoryBusWidth) / 8 / 1e9};
}

void measureOrdering(Measurements &measured) {
  Progress progress("Timing events, signals, waits and sends", rounds);
  const timing::Overheads overheads = timing::measureOverheads(rounds, [&] { progress.advance(); });
  const auto samplesOf = [&](const char *operation) {
    std::vector<SizedSample> samples;
    for (const int peers : timing::Overheads::peerCounts) {
      const auto [micros, hostMicros] = overheads.times.at(concat(operation, '_', peers));
      samples.push_back({static_cast<double>(peers), micros, hostMicros});
    }
    return samples;
  };
  measured.signals = samplesOf("signal");
  measured.waits = samplesOf("wait");
  measured.sends = samplesOf("copy");
  measured.eventMicros =
      (overheads.times.at("kernels_on_two_lanes").micros / 2) - overheads.times.at("kernel").micros;
  measured.eventHostMicros = overheads.times.at("fork").hostMicros;
}

void measurePeerLink(Measurements &measured) {
  const std::optional<int> ordinal = findPeer();
  if (!ordinal)
    return;
  Progress progress(concat("Timing copies to GPU ", *ordinal), rounds);
  constexpr int64_t mostBytes = int64_t{64} << 20;
  const auto device = createCudaDevice(0);
  const auto peer = createCudaDevice(*ordinal);
  device->connect(peer->id());
  const Memory source = device->allocate(mostBytes);
  const Memory destination = peer->allocate(mostBytes);
  const cuda::Stream stream = cuda::createStream();
  const auto copy = [&](int64_t bytes) {
    cuda::check(
        cudaMemcpyAsync(destination.get(), source.get(), bytes, cudaMemcpyDefault, stream.get()),
        "copy to a peer");
  };

  timing::Stopwatch stopwatch(stream.get());
  stopwatch.leadWith([&] { copy(mostBytes); });
  for (int64_t bytes = mostBytes >> 10; bytes <= mostBytes; bytes *= 4)
    stopwatch.add(std::to_string(bytes), [&copy, bytes] { copy(bytes); });
  for (const auto &[bytes, time] : stopwatch.run(rounds, [&] { progress.advance(); }))
    measured.peerCopies.push_back({std::stod(bytes), time.micros, time.hostMicros});
  std::ranges::sort(measured.peerCopies, {}, &SizedSample::size);
}

} // namespace tpo::profile
