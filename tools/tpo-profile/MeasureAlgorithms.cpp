#include "Measure.h"
#include "Progress.h"
#include "Workload.h"
#include "timing/Stopwatch.h"

namespace tpo::profile {
namespace {

using runtime::cuda::Gemms;
using runtime::cuda::GemmShape;

constexpr int rounds = 5;
/// Short, since a plan's thousands of trials must fit in a minute.
constexpr double sampleMicros = 150;

/// The names that the library offers at every one of the row counts.
std::vector<std::string> commonTo(const std::vector<std::vector<Gemms::Offer>> &offers) {
  std::vector<std::string> names;
  for (const Gemms::Offer &offer : offers.front())
    if (std::ranges::all_of(offers, [&](const std::vector<Gemms::Offer> &others) {
          return std::ranges::count(others, offer.name, &Gemms::Offer::name) > 0;
        }))
      names.push_back(offer.name);
  return names;
}

AlgorithmSamples timeRange(Workload &workload, const GemmShape &shape,
                           const plan::GemmChoice &range) {
  const std::vector<int64_t> trialRows = trialRowsOf(range);
  std::vector<std::vector<Gemms::Offer>> offers;
  offers.reserve(trialRows.size());
  for (const int64_t rows : trialRows)
    offers.push_back(workload.gemms.offersFor(shape, rows));
  const std::vector<std::string> names = commonTo(offers);

  AlgorithmSamples samples{range};
  for (size_t trial = 0; trial < trialRows.size() && !names.empty(); ++trial) {
    const int64_t rows = trialRows[trial];
    timing::Stopwatch stopwatch(workload.stream, sampleMicros);
    stopwatch.leadWith([&] { workload.keepBusy(1024); });
    for (const Gemms::Offer &offer : offers[trial])
      if (&offer == offers[trial].data() || std::ranges::count(names, offer.name) > 0)
        stopwatch.add(offer.name, [&] {
          workload.gemms.use(shape, rows, offer);
          workload.gemm(shape, rows);
        });
    const auto times = stopwatch.run(rounds);
    workload.gemms.use(shape, rows, offers[trial].front());

    samples.firstChoiceMicros.push_back(times.at(offers[trial].front().name).micros);
    for (const std::string &name : names)
      samples.microsByAlgorithm[name].push_back(times.at(name).micros);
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
