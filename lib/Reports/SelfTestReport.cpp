#include "tpo/Reports/SelfTestReport.h"

#include "tpo/Reports/Output.h"

#include "llvm/Support/FormatVariadic.h"

#include <cmath>
#include <span>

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

std::string formatSize(int64_t bytes) {
  return bytes < (1 << 20) ? llvm::formatv("{0} KiB", (bytes + 512) / 1024).str()
                           : formatBytes(bytes);
}

std::string formatIfTimed(std::optional<double> micros) {
  return micros ? formatTime(*micros) : "-";
}

llvm::json::Array toJson(std::span<const LinkRow> rows, int ranks) {
  llvm::json::Array objects;
  for (const LinkRow &row : rows)
    objects.push_back(llvm::json::Object{
        {"bytes", row.bytes},
        {"measured_us", row.measuredMicros},
        {"predicted_us", row.predictedMicros},
        {"nccl_us", row.ncclMicros},
        {"peer_us", row.peerMicros},
        {"nccl_reduce_scatter_us", row.ncclScatterMicros},
        {"measured_algbw_gb_per_s", algorithmRate(row.bytes, row.measuredMicros)},
        {"measured_busbw_gb_per_s", busRate(row.bytes, row.measuredMicros, ranks)},
        {"predicted_busbw_gb_per_s", busRate(row.bytes, row.predictedMicros, ranks)}});
  return objects;
}

void printTransports(const Report &report, llvm::raw_ostream &out) {
  out << "\nThe same by each way of moving rows:\n";
  Table table({{"size"}, {"tpo's peer copies"}, {"NCCL"}, {"NCCL's reduce-scatter"}});
  for (const LinkRow &row : report.sweep)
    table.addRow({formatSize(row.bytes), formatIfTimed(row.peerMicros),
                  formatIfTimed(row.ncclMicros), formatIfTimed(row.ncclScatterMicros)});
  table.print(out);
  if (report.smallCosts)
    out << llvm::formatv("One more copy costs {0:f2} us, and a round of ready flags {1:f1} us.\n",
                         report.smallCosts->copyMicros, report.smallCosts->flagRoundMicros);
}

} // namespace

const PlanRow *Report::firstWrong() const {
  const auto wrong = std::ranges::find(plans, false, &PlanRow::isRight);
  return wrong == plans.end() ? nullptr : &*wrong;
}

void Report::printText(llvm::raw_ostream &out) const {
  out << (hasPassed() ? "Passed: every strategy matches" : "FAILED: not every strategy matches")
      << " the unsharded model on " << ranks << " ranks (" << device << ").\n"
      << "Transport: " << transport << ".\n";
  if (!warning.empty())
    out << "Warning: " << warning << ".\n";
  if (!hasOwnGpus)
    out << "Not every rank has a GPU to itself, so these times say nothing of overlap.\n";

  out << "\nOne layer of " << model << ", measured here and predicted for " << cluster << ":\n";
  constexpr auto left = Table::Align::Left;
  Table times({{"tokens"},
               {"strategy", left},
               {"measured"},
               {links.front().ncclMicros ? "serial, by NCCL" : "serial"},
               {"predicted"},
               {"host"},
               {"relative error"},
               {"result", left}});
  // Serial comes first among the rows of each token count.
  const auto serialMicrosAt = [&](int64_t tokens) {
    return std::ranges::find(plans, tokens, &PlanRow::tokens)->measuredMicros;
  };
  for (const PlanRow &row : plans)
    times.addRow({formatCount(row.tokens), row.strategy, formatTime(row.measuredMicros),
                  formatTime(serialMicrosAt(row.tokens)), formatTime(row.predictedMicros),
                  formatTime(row.hostMicros), llvm::formatv("{0:e1}", row.relativeError),
                  row.isRight ? "right" : "WRONG"});
  times.print(out);
  if (!trial.empty())
    out << "\nWhat a trial makes of auto here:\n" << trial << "\n";
  if (!trialWarning.empty())
    out << "Warning: " << trialWarning << ".\n";

  out << "\nAn all-gather alone. Algorithm bandwidth is size / time, and bus bandwidth is that x "
      << ranks - 1 << "/" << ranks << ":\n";
  Table rates({{"size"},
               {"measured"},
               {"predicted"},
               {"algorithm bandwidth"},
               {"bus bandwidth"},
               {"predicted bus bandwidth"}});
  for (const LinkRow &row : links)
    rates.addRow({formatSize(row.bytes), formatTime(row.measuredMicros),
                  formatTime(row.predictedMicros),
                  formatRate(algorithmRate(row.bytes, row.measuredMicros)),
                  formatRate(busRate(row.bytes, row.measuredMicros, ranks)),
                  formatRate(busRate(row.bytes, row.predictedMicros, ranks))});
  rates.print(out);
  printTransports(*this, out);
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
  const auto costOf = [&](double SmallCosts::*field) {
    return smallCosts ? llvm::json::Value((*smallCosts).*field) : nullptr;
  };
  Object settingByName;
  for (const auto &[name, value] : setting)
    settingByName[llvm::json::fixUTF8(name)] = jsonText(value);
  printJsonObject(out,
                  Object{{"passed", hasPassed()},
                         {"error", error.empty() ? llvm::json::Value(nullptr) : jsonText(error)},
                         {"setting", std::move(settingByName)},
                         {"ranks", ranks},
                         {"each_rank_has_a_gpu", hasOwnGpus},
                         {"device", jsonText(device)},
                         {"model", jsonText(model)},
                         {"cluster", jsonText(cluster)},
                         {"transport", jsonText(transport)},
                         {"layers", std::move(layerRows)},
                         {"all_gathers", toJson(links, ranks)},
                         {"sweep", toJson(sweep, ranks)},
                         {"copy_us", costOf(&SmallCosts::copyMicros)},
                         {"flag_round_us", costOf(&SmallCosts::flagRoundMicros)},
                         {"trial", trial},
                         {"trial_warning", jsonText(trialWarning)},
                         {"warning", jsonText(warning)},
                         {"profile", jsonText(profile)}});
}

} // namespace tpo::selftest
