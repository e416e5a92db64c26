#include "Measure.h"
#include "Profiling/Timing/Stopwatch.h"
#include "Progress.h"
#include "Workload.h"

#include <thread>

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
constexpr int64_t fusedRows[] = {2048, 5120};
constexpr GemmSample multiGemms[] = {{4096, 6400, 5120}, {8192, 6400, 5120}, {4096, 7168, 8192}};
constexpr GemmSample mlps[] = {{1024, 6400, 5120},
                               {2048, 7168, 8192},
                               {3333, 6400, 5120},
                               {5120, 7168, 8192},
                               {8192, 6400, 5120}};
constexpr int64_t rowKernelTokens[] = {512, 2048, 6144, Workload::maxTokens};
constexpr std::array rowKernels{&Workload::reduce, &Workload::gate, &Workload::rotate,
                                &Workload::gather};
/// The medians leave out the first rounds, in which the GPU is still warming up.
constexpr int kernelRounds = 51;
/// About a quarter of the time, as a layer rests in its waits and row kernels. The clock follows
/// the power that the GPU draws.
constexpr std::chrono::microseconds restBetweenMlps{550};

} // namespace

std::set<GemmFamily> usualGemms() {
  std::set<GemmFamily> families;
  for (const WeightShape shape : weightShapes)
    families.insert({plan::GemmKind::Forward, shape.depth, shape.columns, Workload::maxTokens});
  return families;
}

void measureKernels(Measurements &measured) {
  Progress progress("Timing GEMMs and row kernels", std::ssize(weightShapes) + kernelRounds);
  const auto backend = harness::createBackend(TPO_DEVICE_CUDA);
  Workload workload(*backend);
  timing::Stopwatch stopwatch(workload.stream);
  stopwatch.leadWith([&] { workload.keepBusy(4096); });
  const auto add = [&](const char *kind, std::vector<GemmSample> &samples, GemmSample sample,
                       const auto &enqueue) {
    stopwatch.add(concat(kind, samples.size()),
                  [&workload, sample, enqueue] { std::invoke(enqueue, workload, sample); });
    samples.push_back(sample);
  };

  for (const auto &[columns, depth] : weightShapes) {
    const auto gemm = [shape = workload.prepareGemm(columns, depth)](
                          Workload &on, const GemmSample &sample) { on.gemm(shape, sample.rows); };
    for (const int64_t rows : gemmRows)
      add("gemm ", measured.gemms, {rows, columns, depth}, gemm);
    for (const int64_t rows : fusedRows)
      if (workload.canFuse())
        add("fused ", measured.fusedGemms, {rows, columns, depth}, &Workload::fusedGemm);
    progress.advance();
  }
  for (const GemmSample &sample : multiGemms)
    if (workload.canFuse())
      add("multi-gemm ", measured.multiGemms, sample, &Workload::multiGemm);
  for (const auto kernel : rowKernels)
    for (const int64_t tokens : rowKernelTokens) {
      const auto enqueue = [&workload, kernel, tokens] { return (workload.*kernel)(tokens); };
      stopwatch.add(concat("row kernel ", measured.rowKernels.size()), enqueue);
      measured.rowKernels.push_back({static_cast<double>(enqueue())});
    }

  auto times = stopwatch.run(kernelRounds, [&] { progress.advance(); });

  stopwatch = timing::Stopwatch(workload.stream);
  stopwatch.leadWith([] { std::this_thread::sleep_for(restBetweenMlps); });
  for (const GemmSample &sample : mlps)
    add("mlp ", measured.mlps, sample, &Workload::mlp);
  times.merge(stopwatch.run(kernelRounds));

  const auto fillIn = [&](const char *kind, auto &samples) {
    for (size_t index = 0; index < samples.size(); ++index) {
      const timing::Measurement &time = times.at(concat(kind, index));
      samples[index].micros = time.micros;
      samples[index].hostMicros = time.hostMicros;
    }
  };
  fillIn("gemm ", measured.gemms);
  fillIn("fused ", measured.fusedGemms);
  fillIn("multi-gemm ", measured.multiGemms);
  fillIn("mlp ", measured.mlps);
  fillIn("row kernel ", measured.rowKernels);
}

} // namespace tpo::profile
