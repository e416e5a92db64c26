#include "Overheads.h"

#include "HostLink.h"
#include "device/cuda/CudaDevice.h"
#include "kernels/copy/cuda/Moves.h"

namespace tpo::timing {

using namespace runtime;

Overheads measureOverheads(int rounds, const std::function<void()> &beforeRound) {
  constexpr int peers = Overheads::peerCounts.back();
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
  const auto kernel = [&](cudaStream_t lane) {
    const RowRun run{.rows = 1};
    cuda::launchCopy({&run, 1}, {row, 8, 8}, {row + 16, 8, 8}, lane);
  };
  const cuda::Stream side = cuda::createStream();
  const cuda::Event event = cuda::createEvent();
  const auto handOver = [&](cudaStream_t from, cudaStream_t to) {
    kernel(from);
    cuda::check(cudaEventRecord(event.get(), from), "record an event");
    cuda::check(cudaStreamWaitEvent(to, event.get()), "wait for an event");
  };

  Stopwatch stopwatch(stream.get());
  stopwatch.leadWith([&] { link.upload(link.bytes); });
  const auto afterKernel = [&](const std::string &name, const std::function<void()> &action) {
    stopwatch.add(name, [&kernel, &stream, action] {
      kernel(stream.get());
      action();
    });
  };
  afterKernel("kernel", [] {});
  const auto aloneAndAfterKernel = [&](const std::string &name,
                                       const std::function<void()> &action) {
    stopwatch.add(name, action);
    afterKernel("kernel_and_" + name, action);
  };
  aloneAndAfterKernel("fork", [&] { device->order(0, 1); });
  stopwatch.add("kernels_on_two_lanes", [&] {
    handOver(stream.get(), side.get());
    handOver(side.get(), stream.get());
  });
  afterKernel("kernel_fork_signal_1_and_join", [&] {
    device->order(0, 1);
    device->writeCounters(1, std::span(counters).first(1));
    device->order(1, 0);
  });
  for (const size_t count : Overheads::peerCounts) {
    const auto someCounters = std::span(counters).first(count);
    const auto someCopies = std::span(copies).first(count);
    aloneAndAfterKernel(concat("signal_", count),
                        [&, someCounters] { device->writeCounters(0, someCounters); });
    aloneAndAfterKernel(concat("wait_", count),
                        [&, someCounters] { device->awaitCounters(0, someCounters); });
    aloneAndAfterKernel(concat("copy_", count), [&, someCopies] { device->copy(0, someCopies); });
    stopwatch.add(concat("copy_and_signal_", count), [&, someCopies, someCounters] {
      device->copy(0, someCopies);
      device->writeCounters(0, someCounters);
    });
  }
  stopwatch.add("exchange", [&] { link.exchange(); });

  device->beginCall(stream.get());
  auto times = stopwatch.run(rounds, beforeRound);
  device->endCall();

  const double exchangeMicros = times.extract("exchange").mapped().micros;
  return {std::move(times), static_cast<double>(link.bytes) / exchangeMicros / 1e3};
}

} // namespace tpo::timing
