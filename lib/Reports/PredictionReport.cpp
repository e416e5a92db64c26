#include "tpo/Reports/PredictionReport.h"

#include "plan/Plan.h"
#include "tpo/Reports/Output.h"

namespace tpo {
namespace {

void printPrediction(llvm::raw_ostream &out, const Prediction &prediction, const Cluster &cluster) {
  Table table({{"function", Table::Align::Left},
               {"calls"},
               {"strategy", Table::Align::Left},
               {"blocks", Table::Align::Left},
               {"one call"},
               {"compute"},
               {"transfer"},
               {"host"}});
  for (const auto &[function, variant, calls, timing] : prediction.functions)
    table.addRow({function->name, formatCount(calls), variant->strategy,
                  formatBlocks(variant->blocks), formatTime(timing.micros),
                  formatTime(timing.computeMicros), formatTime(timing.transferMicros),
                  formatTime(timing.hostMicros)});
  out << formatCount(prediction.tokens) << " tokens take " << formatTime(prediction.totalMicros)
      << " on " << cluster.name << " (simulated)";
  if (prediction.backwardMicros > 0)
    out << ": " << formatTime(prediction.totalMicros - prediction.backwardMicros) << " forward and "
        << formatTime(prediction.backwardMicros) << " backward";
  out << ".\n";
  if (prediction.isFlowing)
    out << "Blocks flow through attention"
        << (prediction.reshardMicros > 0
                ? "; moving the shards at the ends takes " + formatTime(prediction.reshardMicros)
                : "")
        << ".\n";
  table.print(out);
}

llvm::json::Value resultJson(const Prediction &prediction) {
  llvm::json::Array functions;
  for (const auto &[function, variant, calls, timing] : prediction.functions)
    functions.push_back(llvm::json::Object{{"name", function->name},
                                           {"calls", calls},
                                           {"strategy", variant->strategy},
                                           {"blocks", variant->blocks},
                                           {"predicted_us", timing.micros},
                                           {"compute_us", timing.computeMicros},
                                           {"transfer_us", timing.transferMicros},
                                           {"host_us", timing.hostMicros}});
  return llvm::json::Object{{"tokens", prediction.tokens},
                            {"total_us", prediction.totalMicros},
                            {"forward_us", prediction.totalMicros - prediction.backwardMicros},
                            {"backward_us", prediction.backwardMicros},
                            {"program", prediction.isFlowing ? "flow" : "regions"},
                            {"reshard_us", prediction.reshardMicros},
                            {"functions", std::move(functions)}};
}

} // namespace

void printPredictions(llvm::raw_ostream &out, llvm::ArrayRef<Prediction> predictions,
                      const Cluster &cluster) {
  llvm::interleave(
      predictions, out, [&](const Prediction &each) { printPrediction(out, each, cluster); }, "\n");
}

llvm::json::Object predictionsToJson(llvm::ArrayRef<Prediction> predictions,
                                     const Cluster &cluster) {
  return llvm::json::Object{
      {"cluster", jsonText(cluster.name)},
      {"results", llvm::json::Array(llvm::map_range(predictions, resultJson))}};
}

} // namespace tpo
