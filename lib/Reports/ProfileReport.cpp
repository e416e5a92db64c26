#include "tpo/Reports/ProfileReport.h"

#include "support/Error.h"
#include "tpo/Profiling/Fit.h"

#include <cmath>
#include <iomanip>
#include <map>
#include <nlohmann/json.hpp>

namespace tpo::profile {
namespace {

using Json = nlohmann::ordered_json;

Json describe(const GemmSample &sample) {
  return {{"m", sample.rows}, {"n", sample.columns}, {"k", sample.depth}};
}

Json describe(const SizedSample &sample) { return {{"bytes", std::llround(sample.size)}}; }

template <typename Sample>
Json compare(const Report &report, const std::vector<Sample> &samples,
             double (*predict)(const Cluster &, const Sample &)) {
  Json rows = Json::array();
  for (const Sample &sample : samples) {
    rows.push_back(describe(sample));
    rows.back().update({{"measured_us", sample.micros},
                        {"fitted_us", predict(report.fitted, sample)},
                        {"base_us", predict(report.base, sample)}});
  }
  return rows;
}

void printRow(std::ostream &out, const std::string &what, const Json &rows) {
  if (rows.empty())
    return;
  const auto count = static_cast<double>(rows.size());
  const auto mean = [&](auto value) {
    double sum = 0;
    for (const Json &row : rows)
      sum += value(row);
    return sum / count;
  };
  out << "  " << std::left << std::setw(22) << what << std::right << std::setw(6) << rows.size();
  for (const char *key : {"measured_us", "fitted_us"})
    out << std::setw(10) << mean([&](const Json &row) { return row[key].get<double>(); }) << " us";
  for (const char *key : {"fitted_us", "base_us"})
    out << std::setw(12)
        << 100 * mean([&](const Json &row) {
             return std::abs((row[key].get<double>() / row["measured_us"].get<double>()) - 1);
           })
        << '%';
  out << '\n';
}

} // namespace

void Report::printText(std::ostream &out) const {
  out << std::fixed << std::setprecision(0) << measured.gpu.name << ": GEMMs sustain "
      << fitted.gemm.teraflops << " TFLOP/s in their main loop, and row kernels "
      << fitted.memoryGigabytesPerSecond * fitted.kernel.memoryEfficiency << " GB/s.\n"
      << "Wrote " << fitted.name << ", on the base " << base.name
      << ". Pass it to tpo compile as --cluster.\n\n"
      << "  means                  cases     measured       fitted    fit error   base error\n"
      << std::setprecision(1);
  std::map<int64_t, Json> gemmsByRows;
  for (const Json &row : compare(*this, measured.gemms, predictGemm))
    gemmsByRows[row["m"].get<int64_t>()].push_back(row);
  for (const auto &[rows, gemms] : gemmsByRows)
    printRow(out, concat("GEMMs of ", rows, " rows"), gemms);
  printRow(out, "MLPs", compare(*this, measured.mlps, predictMlp));
  printRow(out, "fused GEMMs", compare(*this, measured.fusedGemms, predictFusedGemm));
  printRow(out, "multi-GEMM kernels", compare(*this, measured.multiGemms, predictMultiGemm));
  printRow(out, "row kernels", compare(*this, measured.rowKernels, predictRowKernel));
  printRow(out, "peer copies", compare(*this, measured.peerCopies, predictPeerCopy));

  double savedShare = 0;
  for (const TimedGemmChoice &choice : fitted.gemm.choices)
    savedShare += (1 - choice.timeShare) / static_cast<double>(fitted.gemm.choices.size());
  out << std::setprecision(0) << "\nAnother algorithm beats cuBLASLt's first choice in "
      << fitted.gemm.choices.size() << " of " << measured.algorithms.size()
      << " ranges of rows, by " << 100 * savedShare << "% in the mean.\n";
  if (measured.peerCopies.empty())
    out << "The link was not measured, as no second GPU has peer access. It keeps the base's "
           "wire rate of "
        << fitted.peerCopy.gigabytesPerSecond << " GB/s.\n";
  else
    out << "Peer copies reach a wire rate of " << fitted.peerCopy.gigabytesPerSecond
        << " GB/s. Collectives "
        << (fitted.topology.curves.empty() ? "follow that rate" : "keep the base's curves")
        << ".\n";
}

void Report::printJson(std::ostream &out) const {
  out << Json{{"gpu", measured.gpu.name},
              {"base", base.name},
              {"profile", fitted.name},
              {"gemms", compare(*this, measured.gemms, predictGemm)},
              {"mlps", compare(*this, measured.mlps, predictMlp)},
              {"fused_gemms", compare(*this, measured.fusedGemms, predictFusedGemm)},
              {"chains", compare(*this, measured.multiGemms, predictMultiGemm)},
              {"row_kernels", compare(*this, measured.rowKernels, predictRowKernel)},
              {"peer_copies", compare(*this, measured.peerCopies, predictPeerCopy)}}
             .dump(-1, ' ', false, Json::error_handler_t::replace)
      << '\n';
}

} // namespace tpo::profile
