#pragma once

#include "Median.h"
#include "device/cuda/CudaSupport.h"

#include <functional>
#include <map>

namespace tpo::timing {

struct Measurement {
  double micros = 0;
  /// What the host spent enqueuing.
  double hostMicros = 0;
};

/// Times alternatives in turn, round after round, so that all see the same clocks and link.
class Stopwatch {
public:
  /// Short work is repeated to last `sampleMicros`. The default is long enough for the events'
  /// resolution, and short against the GPU's power control.
  explicit Stopwatch(cudaStream_t stream, double sampleMicros = 1500)
      : stream(stream), sampleMicros(sampleMicros) {}

  /// `enqueue` does the work `calls` times, and leaves the stream ordered after all of it.
  void add(std::string name, std::function<void()> enqueue, int calls = 1);
  /// Runs before each sample, and keeps the GPU busy while the host gets ahead. Without it, short
  /// work runs once untimed instead, so that a slow host shows in the result.
  void leadWith(std::function<void()> enqueue) { lead = std::move(enqueue); }

  /// The median of each, for one call.
  std::map<std::string, Measurement> run(int rounds, const std::function<void()> &beforeRound = {});
  /// One timing, for one of `repeats` runs of `enqueue`.
  Measurement sample(const std::function<void()> &enqueue, int repeats);

private:
  struct Trial {
    std::string name;
    std::function<void()> enqueue;
    int calls = 1;
    int repeats = 1;
    std::vector<double> micros;
    std::vector<double> hostMicros;
  };

  cudaStream_t stream;
  double sampleMicros;
  std::function<void()> lead;
  std::vector<Trial> trials;
  runtime::cuda::Event begin = runtime::cuda::createEvent(cudaEventDefault);
  runtime::cuda::Event end = runtime::cuda::createEvent(cudaEventDefault);
};

} // namespace tpo::timing
