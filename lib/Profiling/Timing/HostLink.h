#pragma once

#include "Stopwatch.h"
#include "device/Device.h"

namespace tpo::timing {

/// Plain copies over PCIe, to time beside the schedules that use it.
class HostLink {
public:
  HostLink(runtime::Device &device, cudaStream_t stream, int64_t bytes)
      : bytes(bytes), host(device.allocateHost(2 * bytes)), gpu(device.allocate(2 * bytes)),
        stream(stream) {}

  void upload(int64_t count) const {
    runtime::cuda::check(cudaMemcpyAsync(gpu.get(), host.get(), count, cudaMemcpyDefault, stream),
                         "copy to the GPU");
  }

  /// `bytes` each way, at once.
  void exchange() const {
    using runtime::cuda::check;
    check(cudaEventRecord(event.get(), stream), "record an event");
    check(cudaStreamWaitEvent(side.get(), event.get()), "wait for an event");
    check(cudaMemcpyAsync(host.get() + bytes, gpu.get() + bytes, bytes, cudaMemcpyDefault,
                          side.get()),
          "copy to the host");
    upload(bytes);
    check(cudaEventRecord(event.get(), side.get()), "record an event");
    check(cudaStreamWaitEvent(stream, event.get()), "wait for an event");
  }

  const int64_t bytes;
  const runtime::Memory host;
  const runtime::Memory gpu;

private:
  cudaStream_t stream;
  runtime::cuda::Stream side = runtime::cuda::createStream();
  runtime::cuda::Event event = runtime::cuda::createEvent();
};

} // namespace tpo::timing
