#include "Measure.h"
#include "Progress.h"
#include "Workload.h"
#include "timing/Stopwatch.h"

namespace tpo::profile {
namespace {

struct WeightShape {
  int64_t columns;
  int64_t depth;
};

/// What one rank holds of 30B to 70B models, narrow and wide.
constexpr WeightShape weightShapes[] = {{1280, 5120}, {5120, 1024}, {6400, 5120}, {5120, 3200},
                                        {1280, 8192}, {7168, 8192}, {8192, 3584}};
constexpr int64_t gemmRows[] = {64, 256, 640, 1024, 2048, 3333, 5120, 8192};
constexpr int64_t rowKernelTokens[] = {512, 2048, 6144, Workload::maxTokens};
constexpr std::array rowKernels{&Workload::reduce, &Workload::gate, &Workload::rotate,
                                &Workload::gather};
/// The medians leave out the first rounds, in which the GPU is still warming up.
constexpr int rounds = 51;

} // namespace

void measureKernels(Measurements &measured) {
  Progress progress("Timing GEMMs and row kernels", std::ssize(weightShapes) + rounds);
  const auto backend = harness::createBackend(TPO_DEVICE_CUDA);
  Workload workload(*backend);
  timing::Stopwatch stopwatch(static_cast<cudaStream_t>(backend->stream()));
  // An idle GPU runs its next kernels some 4% faster than it can keep up. So it is an MLP that
  // lets the host get ahead of each sample, and the load never lets up.
  stopwatch.leadWith([&] {
    constexpr int64_t tokens = 4096;
    workload.gemm(tokens, weightShapes[2].columns, weightShapes[2].depth);
    workload.gate(tokens);
    workload.gemm(tokens, weightShapes[3].columns, weightShapes[3].depth);
    workload.reduce(tokens);
  });

  for (const WeightShape shape : weightShapes) {
    workload.prepareGemm(shape.columns, shape.depth);
    for (const int64_t rows : gemmRows) {
      stopwatch.add(concat("gemm ", measured.gemms.size()),
                    [&workload, rows, shape] { workload.gemm(rows, shape.columns, shape.depth); });
      measured.gemms.push_back({rows, shape.columns, shape.depth});
    }
    progress.advance();
  }
  for (const auto kernel : rowKernels)
    for (const int64_t tokens : rowKernelTokens) {
      const auto enqueue = [&workload, kernel, tokens] { return (workload.*kernel)(tokens); };
      stopwatch.add(concat("row kernel ", measured.rowKernels.size()), enqueue);
      measured.rowKernels.push_back({static_cast<double>(enqueue())});
    }

  const auto times = stopwatch.run(rounds, [&] { progress.advance(); });
  const auto fillIn = [&](const char *kind, auto &samples) {
    for (size_t index = 0; index < samples.size(); ++index) {
      const timing::Measurement &time = times.at(concat(kind, index));
      samples[index].micros = time.micros;
      samples[index].hostMicros = time.hostMicros;
    }
  };
  fillIn("gemm ", measured.gemms);
  fillIn("row kernel ", measured.rowKernels);
}

} // namespace tpo::profile
