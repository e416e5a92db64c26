#include "CompileReport.h"

#include "Output.h"
#include "Prediction.h"
#include "plan/Names.h"
#include "plan/Window.h"

#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/JSON.h"

namespace tpo {
namespace {

/// The share of the serial schedule's communication that the choice hides.
double hiddenShare(const Choice &choice) {
  const double exposedMicros = choice.serialMicros - choice.computeMicros;
  return exposedMicros > 0 ? (choice.serialMicros - choice.chosenMicros) / exposedMicros : 0;
}

/// The caller's memory at full capacity: scratch, inputs and outputs.
int64_t activationBytes(const plan::Plan &plan) {
  int64_t bytes = plan.scratchBytes;
  for (const plan::Tensor &tensor : plan.tensors)
    if (tensor.role != plan::Tensor::Role::Temporary)
      bytes += plan.bytesOf(tensor);
  return bytes;
}

void printRegion(llvm::raw_ostream &out, llvm::ArrayRef<Choice> choices) {
  constexpr auto left = Table::Align::Left;
  Table table({{"tokens"},
               {"strategy", left},
               {"blocks", left},
               {"serial"},
               {"chosen"},
               {"hidden"},
               {"reason", left}});
  for (const Choice &choice : choices)
    table.addRow({formatCount(choice.fromTokens) + "-" + formatCount(choice.upToTokens),
                  plan::toString(choice.strategy), formatBlocks(choice.blocks),
                  formatTime(choice.serialMicros), formatTime(choice.chosenMicros),
                  llvm::formatv("{0:P0}", hiddenShare(choice)), choice.reason});
  out << "\n" << choices.front().function << ": " << choices.front().label << "\n";
  table.print(out);
}

llvm::json::Value regionJson(llvm::ArrayRef<Choice> choices) {
  llvm::json::Array ranges;
  for (const Choice &choice : choices)
    ranges.push_back(llvm::json::Object{{"from_tokens", choice.fromTokens},
                                        {"up_to_tokens", choice.upToTokens},
                                        {"strategy", plan::toString(choice.strategy)},
                                        {"blocks", choice.blocks},
                                        {"serial_us", choice.serialMicros},
                                        {"predicted_us", choice.chosenMicros},
                                        {"compute_us", choice.computeMicros},
                                        {"hidden_share", hiddenShare(choice)},
                                        {"reason", choice.reason}});
  return llvm::json::Object{{"name", choices.front().function},
                            {"label", jsonText(choices.front().label)},
                            {"calls", choices.front().calls},
                            {"choices", std::move(ranges)}};
}

} // namespace

CompileReport::CompileReport(const Cluster &cluster, const plan::Plan &plan,
                             llvm::ArrayRef<Choice> choices, llvm::StringRef planPath)
    : cluster(cluster), plan(plan), planPath(planPath),
      predictedMicros(
          predict(cluster, plan, plan::evenShards(plan.maxTokens, plan.tp)).totalMicros),
      serialMicros(predictedMicros) {
  while (!choices.empty()) {
    const llvm::ArrayRef<Choice> region = choices.take_while(
        [&](const Choice &choice) { return choice.function == choices.front().function; });
    const Choice &atCapacity = region.back();
    serialMicros += atCapacity.calls * (atCapacity.serialMicros - atCapacity.chosenMicros);
    regions.push_back(region);
    choices = choices.drop_front(region.size());
  }
}

int64_t CompileReport::totalBytes() const {
  return plan.weightBytesOn(0) + activationBytes(plan) + plan.sharedBytes;
}

void CompileReport::print(llvm::raw_ostream &out) const {
  out << llvm::formatv("Predicted gain: {0:P1} at {1:N} tokens (simulated: {2} with no overlap, "
                       "{3} as compiled).\n",
                       gain(), plan.maxTokens, formatTime(serialMicros),
                       formatTime(predictedMicros));
  out << llvm::formatv("Wrote {0}: {1}, tp={2}, {3}, for {4}.\n", planPath, plan.model, plan.tp,
                       plan::toString(plan.dtype), cluster.name);
  if (plan.tp > cluster.topology.gpusPerNode)
    out << llvm::formatv("A node has {0} GPUs, so these times include the network.\n",
                         cluster.topology.gpusPerNode);
  for (const llvm::ArrayRef<Choice> region : regions)
    printRegion(out, region);
  out << "\nTimes are simulated, for one call at the top of each range.\n";
  out << llvm::formatv("Memory per rank: {0} of {1} (weights {2}, activations {3}, "
                       "communication {4}).\n",
                       formatBytes(totalBytes()), formatBytes(cluster.memoryBytes),
                       formatBytes(plan.weightBytesOn(0)), formatBytes(activationBytes(plan)),
                       formatBytes(plan.sharedBytes));
}

void CompileReport::printJson(llvm::raw_ostream &out) const {
  llvm::json::Object memory{{"weights_bytes", plan.weightBytesOn(0)},
                            {"activations_bytes", activationBytes(plan)},
                            {"communication_bytes", plan.sharedBytes},
                            {"total_bytes", totalBytes()},
                            {"gpu_bytes", cluster.memoryBytes}};
  printJsonObject(out, llvm::json::Object{
                           {"plan", jsonText(planPath)},
                           {"model", jsonText(plan.model)},
                           {"cluster", jsonText(cluster.name)},
                           {"tp", plan.tp},
                           {"dtype", plan::toString(plan.dtype)},
                           {"max_tokens", plan.maxTokens},
                           {"predicted_gain", gain()},
                           {"serial_us", serialMicros},
                           {"predicted_us", predictedMicros},
                           {"memory_per_rank", std::move(memory)},
                           {"regions", llvm::json::Array(llvm::map_range(regions, regionJson))},
                       });
}

} // namespace tpo
