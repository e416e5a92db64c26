#include "bench/Benchmarks.h"
#include "bench/HostLink.h"
#include "cuda/CudaDevice.h"
#include "cuda/RowKernels.h"

namespace tpo::bench {

using namespace runtime;

Json timeOverheads(int rounds) {
  constexpr int peers = 7;
  constexpr int64_t slotBytes = 4096;
  const auto device = createCudaDevice(0);
  const cuda::Stream stream = cuda::createStream();
  const HostLink link(*device, stream.get(), int64_t{96} << 20);
  const Memory host = device->allocateHost(peers * slotBytes);
  const Memory memory = device->allocate((peers + 2) * slotBytes);

  std::vector<ByteCopy> copies;
  std::vector<CounterValue> counters;
  auto *const flags = reinterpret_cast<uint32_t *>(memory.get() + (peers * slotBytes));
  for (int peer = 0; peer < peers; ++peer) {
    copies.push_back({memory.get() + (peer * slotBytes), host.get() + (peer * slotBytes), 256});
    counters.push_back({flags + peer, 1});
  }
  device->initializeCounters({flags, peers}, 1);
  std::byte *const row = memory.get() + ((peers + 1) * slotBytes);
  const auto kernel = [&] {
    const RowRun run{.rows = 1};
    cuda::launchCopy({{&run, 1}, {row, 8, 8}, {row + 16, 8, 8}}, stream.get());
  };

  Stopwatch stopwatch(stream.get());
  stopwatch.leadWith([&] { link.upload(link.bytes); });
  const auto afterKernel = [&](const std::string &name, const std::function<void()> &action) {
    stopwatch.add(name, [&kernel, action] {
      kernel();
      action();
    });
  };
  afterKernel("kernel", [] {});
  afterKernel("kernel_and_fork", [&] { device->order(0, 1); });
  afterKernel("kernel_fork_signal_1_and_join", [&] {
    device->order(0, 1);
    device->writeCounters(1, std::span(counters).first(1));
    device->order(1, 0);
  });
  for (const size_t count : {1, peers}) {
    const auto someCounters = std::span(counters).first(count);
    const auto someCopies = std::span(copies).first(count);
    afterKernel(concat("kernel_and_signal_", count),
                [&, someCounters] { device->writeCounters(0, someCounters); });
    afterKernel(concat("kernel_and_wait_", count),
                [&, someCounters] { device->awaitCounters(0, someCounters); });
    afterKernel(concat("kernel_and_copy_", count),
                [&, someCopies] { device->copy(0, someCopies); });
    stopwatch.add(concat("copy_and_signal_", count), [&, someCopies, someCounters] {
      device->copy(0, someCopies);
      device->writeCounters(0, someCounters);
    });
  }
  stopwatch.add("exchange", [&] { link.exchange(); });

  device->beginCall(stream.get());
  auto times = stopwatch.run(rounds);
  device->endCall();

  cudaDeviceProp properties{};
  cuda::check(cudaGetDeviceProperties(&properties, 0), "query the GPU");
  Json result = {{"gpu", properties.name},
                 {"pcie_gb_per_s", static_cast<double>(link.bytes) /
                                       times.extract("exchange").mapped().micros / 1e3}};
  for (const auto &[name, time] : times)
    result["overheads"][name] = {{"us", time.micros}, {"host_us", time.hostMicros}};
  return result;
}

} // namespace tpo::bench
