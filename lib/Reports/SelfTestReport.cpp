#include "tpo/Reports/SelfTestReport.h"

#include "tpo/Reports/Output.h"

#include "llvm/Support/FormatVariadic.h"

#include <cmath>

namespace tpo::selftest {
namespace {

double algorithmRate(int64_t bytes, double micros) {
  return static_cast<double>(bytes) / micros / 1e3;
}

/// A rank's own rows cross no link.
double busRate(int64_t bytes, double micros, int ranks) {
  return algorithmRate(bytes, micros) * (ranks - 1) / ranks;
}

std::string formatRate(double rate) { return llvm::formatv("{0:f2} GB/s", rate); }

} // namespace

const PlanRow *Report::firstWrong() const {
  const auto wrong = std::ranges::find(plans, false, &PlanRow::isRight);
  return wrong == plans.end() ? nullptr : &*wrong;
}

void Report::printText(llvm::raw_ostream &out) const {
  out << (firstWrong() ? "FAILED: not every strategy matches" : "Passed: every strategy matches")
      << " the unsharded model on " << ranks << " ranks (" << device << ").\n"
      << "Transport: " << transport << ".\n";
  if (!hasOwnGpus)
    out << "Not every rank has a GPU to itself, so these times say nothing of overlap.\n";

  out << "\nOne layer of " << model << ", measured here and predicted for " << cluster << ":\n";
  constexpr auto left = Table::Align::Left;
  Table times({{"tokens"},
               {"strategy", left},
               {"measured"},
               {"predicted"},
               {"host"},
               {"relative error"},
               {"result", left}});
  for (const PlanRow &row : plans)
    times.addRow({formatCount(row.tokens), row.strategy, formatTime(row.measuredMicros),
                  formatTime(row.predictedMicros), formatTime(row.hostMicros),
                  llvm::formatv("{0:e1}", row.relativeError), row.isRight ? "right" : "WRONG"});
  times.print(out);

  out << "\nAn all-gather alone. Algorithm bandwidth is size / time, and bus bandwidth is that x "
      << ranks - 1 << "/" << ranks << ":\n";
  Table rates({{"size"},
               {"measured"},
               {"predicted"},
               {"algorithm bandwidth"},
               {"bus bandwidth"},
               {"predicted bus bandwidth"}});
  for (const auto &[bytes, measured, predicted] : links)
    rates.addRow({formatBytes(bytes), formatTime(measured), formatTime(predicted),
                  formatRate(algorithmRate(bytes, measured)),
                  formatRate(busRate(bytes, measured, ranks)),
                  formatRate(busRate(bytes, predicted, ranks))});
  rates.print(out);
}

void Report::printJson(llvm::raw_ostream &out) const {
  using llvm::json::Object;
  llvm::json::Array layerRows;
  for (const PlanRow &row : plans)
    layerRows.push_back(
        Object{{"tokens", row.tokens},
               {"strategy", row.strategy},
               {"measured_us", row.measuredMicros},
               {"predicted_us", row.predictedMicros},
               {"host_us", row.hostMicros},
               {"max_relative_error",
                std::isfinite(row.relativeError) ? llvm::json::Value(row.relativeError) : nullptr},
               {"passed", row.isRight}});
  llvm::json::Array gatherRows;
  for (const auto &[bytes, measured, predicted] : links)
    gatherRows.push_back(Object{{"bytes", bytes},
                                {"measured_us", measured},
                                {"predicted_us", predicted},
                                {"measured_algbw_gb_per_s", algorithmRate(bytes, measured)},
                                {"measured_busbw_gb_per_s", busRate(bytes, measured, ranks)},
                                {"predicted_busbw_gb_per_s", busRate(bytes, predicted, ranks)}});
  printJsonObject(out, Object{{"passed", !firstWrong()},
                              {"ranks", ranks},
                              {"each_rank_has_a_gpu", hasOwnGpus},
                              {"device", jsonText(device)},
                              {"model", jsonText(model)},
                              {"cluster", jsonText(cluster)},
                              {"transport", jsonText(transport)},
                              {"layers", std::move(layerRows)},
                              {"all_gathers", std::move(gatherRows)}});
}

} // namespace tpo::selftest
