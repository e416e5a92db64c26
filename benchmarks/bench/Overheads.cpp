#include "Profiling/Timing/Overheads.h"

#include "bench/Benchmarks.h"

namespace tpo::bench {

Json timeOverheads(int rounds) {
  const timing::Overheads overheads = timing::measureOverheads(rounds);
  cudaDeviceProp properties{};
  runtime::cuda::check(cudaGetDeviceProperties(&properties, 0), "query the GPU");
  Json result = {{"gpu", properties.name}, {"pcie_gb_per_s", overheads.pcieGigabytesPerSecond}};
  for (const auto &[name, time] : overheads.times)
    result["overheads"][name] = {{"us", time.micros}, {"host_us", time.hostMicros}};
  return result;
}

} // namespace tpo::bench
