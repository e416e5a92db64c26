#include "Measure.h"
#include "Profiling/Timing/Stopwatch.h"
#include "Progress.h"
#include "Workload.h"

namespace tpo::profile {
namespace {

using runtime::cuda::Gemms;
using runtime::cuda::GemmShape;

constexpr int algorithmRounds = 3;
/// Short, since a plan's thousands of trials must fit in a minute.
constexpr double sampleMicros = 150;

AlgorithmSamples timeRange(Workload &workload, const GemmShape &shape,
                           const plan::GemmChoice &range) {
  const std::vector<Gemms::Offer> offers = workload.gemms.offersFor(shape, range.mostRows);
  AlgorithmSamples samples{range};
  for (const int64_t rows : trialRowsOf(range)) {
    const Gemms::Offer first = workload.gemms.offersFor(shape, rows).front();
    timing::Stopwatch stopwatch(workload.stream, sampleMicros);
    stopwatch.leadWith([&] { workload.keepBusy(1024); });
    const auto add = [&](const std::string &name, const Gemms::Offer &offer) {
      stopwatch.add(name, [&] {
        workload.gemms.use(shape, rows, offer);
        workload.gemm(shape, rows);
      });
    };
    add("first", first);
    for (const Gemms::Offer &offer : offers)
      add(offer.name, offer);
    const auto times = stopwatch.run(algorithmRounds);
    workload.gemms.use(shape, rows, first);

    for (const auto &[name, time] : times)
      (name == "first" ? samples.firstChoiceMicros : samples.microsByAlgorithm[name])
          .push_back(time.micros);
  }
  return samples;
}

} // namespace

void measureAlgorithms(Measurements &measured, const std::set<GemmFamily> &families) {
  Progress progress("Timing cuBLASLt's algorithms", static_cast<int>(families.size()));
  const auto backend = harness::createBackend(TPO_DEVICE_CUDA);
  Workload workload(*backend);
  for (GemmFamily family : families) {
    const GemmShape shape =
        workload.prepareGemm(family.outputColumns, family.inputColumns, family.kind);
    family.mostRows = std::min(family.mostRows, Workload::mostRowsOf(shape));
    for (const plan::GemmChoice &range : rangesOf(family))
      measured.algorithms.push_back(timeRange(workload, shape, range));
    progress.advance();
  }
}

} // namespace tpo::profile
