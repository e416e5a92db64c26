#include "tpo/Reports/CompileReport.h"

#include "kernels/experts/Experts.h"
#include "plan/flow/Flow.h"
#include "support/Error.h"
#include "tpo/Reports/Output.h"
#include "tpo/Simulator/Prediction.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/JSON.h"

namespace tpo {
namespace {

bool runsExperts(const plan::Function &function) {
  return llvm::any_of(function.variants.front().steps, [](const plan::Step &step) {
    return kernels::groupedMlpOf(step.operation) != nullptr;
  });
}

/// The share of the serial schedule's communication that is hidden.
double hiddenShare(const PassTime &time) {
  const double exposedMicros = time.serialMicros - time.computeMicros;
  return exposedMicros > 0 ? (time.serialMicros - time.predictedMicros) / exposedMicros : 0;
}

PassTime timeOf(const Choice &choice) {
  return {choice.chosenMicros, choice.serialMicros, choice.computeMicros};
}

/// The caller's memory, but for weights and their gradients.
int64_t activationBytes(const plan::Footprint &memory) {
  return memory.savedBytes + memory.tensorBytes + memory.scratchBytes;
}

const char *nameOf(Recompute recompute) { return recomputeNames[static_cast<size_t>(recompute)]; }

const char *allReduceOf(const Choice &choice) {
  return choice.isOneShot == true ? "one-shot" : "rs+ag";
}

/// In one block, a pipeline has only weight gradients to run under its transfers.
bool overlaps(const Choice &choice) {
  if (choice.strategy == plan::strategies::pipelined)
    return choice.blocks.size() > 1 || choice.hasWeightGradients;
  if (choice.strategy == plan::strategies::direct)
    return choice.blocks.size() > 1;
  return choice.strategy != plan::strategies::serial;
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
    table.addRow(
        {formatCount(choice.fromTokens) + "-" + formatCount(choice.upToTokens),
         choice.isOneShot ? concat(choice.strategy, ", ", allReduceOf(choice)) : choice.strategy,
         formatBlocks(choice.blocks), formatTime(choice.serialMicros),
         formatTime(choice.chosenMicros), formatShare(hiddenShare(timeOf(choice))), choice.reason});
  out << "\n" << choices.front().function << ": " << choices.front().label;
  if (!choices.front().sharesCutsWith.empty())
    out << "; cut like " << llvm::join(choices.front().sharesCutsWith, ", ");
  out << "\n";
  table.print(out);
}

llvm::json::Object timeJson(const PassTime &time) {
  return llvm::json::Object{{"serial_us", time.serialMicros},
                            {"predicted_us", time.predictedMicros},
                            {"compute_us", time.computeMicros},
                            {"hidden_share", hiddenShare(time)}};
}

llvm::json::Value regionJson(llvm::ArrayRef<Choice> choices) {
  llvm::json::Array ranges;
  for (const Choice &choice : choices) {
    llvm::json::Object range = timeJson(timeOf(choice));
    range["from_tokens"] = choice.fromTokens;
    range["up_to_tokens"] = choice.upToTokens;
    range["strategy"] = choice.strategy;
    range["blocks"] = choice.blocks;
    range["overlaps"] = overlaps(choice);
    range["reason"] = choice.reason;
    if (choice.isOneShot)
      range["all_reduce"] = allReduceOf(choice);
    ranges.push_back(std::move(range));
  }
  return llvm::json::Object{{"name", choices.front().function},
                            {"label", jsonText(choices.front().label)},
                            {"calls", choices.front().calls},
                            {"collectives", choices.front().collectives},
                            {"shares_cuts_with", choices.front().sharesCutsWith},
                            {"choices", std::move(ranges)}};
}

llvm::json::Object costJson(const PlanCost &cost, const Cluster &cluster, bool isTraining) {
  const plan::Footprint &memory = cost.memory;
  llvm::json::Object object = timeJson(cost.total());
  object["memory_per_rank"] = llvm::json::Object{{"weights_bytes", memory.weightBytes},
                                                 {"gradients_bytes", memory.gradientBytes},
                                                 {"activations_bytes", activationBytes(memory)},
                                                 {"saved_bytes", memory.savedBytes},
                                                 {"tensors_bytes", memory.tensorBytes},
                                                 {"scratch_bytes", memory.scratchBytes},
                                                 {"communication_bytes", memory.sharedBytes},
                                                 {"kernel_workspace_bytes", memory.kernelBytes},
                                                 {"total_bytes", memory.totalBytes()},
                                                 {"gpu_bytes", cluster.memoryBytes}};
  if (isTraining) {
    object["forward"] = timeJson(cost.forward);
    object["backward"] = timeJson(cost.backward);
  }
  return object;
}

} // namespace

PlanCost::PlanCost(const Cluster &cluster, const plan::Plan &plan, llvm::ArrayRef<Choice> choices)
    : memory(plan::footprintOf(plan)) {
  llvm::StringMap<PassTime> atCapacity;
  for (const Choice &choice : choices)
    atCapacity[choice.function] = timeOf(choice);
  const std::vector<int64_t> shards = plan::evenShards(plan.maxTokens, plan.tp);
  const Prediction prediction = predictProgram(cluster, plan, shards);
  const auto addUp = [&](llvm::ArrayRef<plan::Call> calls, PassTime &time) {
    for (const plan::Call &call : calls) {
      const FunctionPrediction &callee = prediction.functions[call.function];
      // A function with no choice of schedule has no transfers either.
      const PassTime chosen = atCapacity.lookup(callee.function->name);
      time.predictedMicros += callee.timing.micros;
      time.serialMicros += callee.timing.micros + chosen.serialMicros - chosen.predictedMicros;
      time.computeMicros += callee.timing.micros + chosen.computeMicros - chosen.predictedMicros;
    }
  };
  addUp(plan.calls, forward);
  addUp(plan.backwardCalls, backward);
  if (const plan::Plan &flow = programFor(plan, plan.maxTokens); flow.isFlowing) {
    const Prediction flowing = predictProgram(cluster, flow, shards);
    forward.predictedMicros = flowing.totalMicros - flowing.backwardMicros;
    backward.predictedMicros = flowing.backwardMicros;
  }
}

std::vector<RecomputeAlternative>
compileAlternatives(const Cluster &cluster, const ModelSource &source, CompileOptions options) {
  options.mustFit = false;
  std::vector<RecomputeAlternative> alternatives;
  for (const Recompute amount : {Recompute::None, Recompute::Selective, Recompute::Full})
    for (const bool regathers : {false, true}) {
      // A full recompute saves no gathered input, so there is nothing to regather.
      if (amount == Recompute::Full && regathers)
        continue;
      options.recompute = amount;
      options.regathers = regathers;
      std::vector<Choice> choices;
      const plan::Plan plan = compileModel(source, options, choices);
      alternatives.push_back({amount, regathers, {cluster, plan, choices}});
    }
  return alternatives;
}

PassTime PlanCost::total() const {
  return {forward.predictedMicros + backward.predictedMicros,
          forward.serialMicros + backward.serialMicros,
          forward.computeMicros + backward.computeMicros};
}

CompileReport::CompileReport(const Cluster &cluster, const plan::Plan &plan,
                             const CompileOptions &options, llvm::ArrayRef<Choice> choices,
                             llvm::ArrayRef<RecomputeAlternative> alternatives,
                             llvm::StringRef planPath)
    : cluster(cluster), plan(plan), options(options), alternatives(alternatives),
      planPath(planPath), cost(cluster, plan, choices) {
  while (!choices.empty()) {
    auto &functions = choices.front().isFlowing ? flowFunctions : regions;
    functions.push_back(choices.take_while(
        [&](const Choice &choice) { return choice.function == choices.front().function; }));
    choices = choices.drop_front(functions.back().size());
  }
}

void CompileReport::printFlow(llvm::raw_ostream &out) const {
  const plan::Plan *flow = flowOf(plan);
  if (flow == nullptr)
    return;
  const auto describe = [](plan::Range range) {
    return formatCount(range.begin) + "-" + formatCount(range.end() - 1);
  };
  out << "Blocks flow through attention at "
      << llvm::join(llvm::map_range(flow->servedTokens, describe), ", ") << " tokens";
  if (flow->servedTokens.front() != plan::Range{1, plan.maxTokens})
    out << "; regions serve the rest";
  out << ".\n";
}

void CompileReport::print(llvm::raw_ostream &out, bool showsRegions) const {
  const PassTime total = cost.total();
  out << llvm::formatv("Predicted gain: {0:P1} at {1:N} tokens (simulated: {2} with no overlap, "
                       "{3} as compiled).\n",
                       gain(), plan.maxTokens, formatTime(total.serialMicros),
                       formatTime(total.predictedMicros));
  if (plan.isTraining())
    out << llvm::formatv("Forward {0} and backward {1} hide {2:P0} of the communication, with "
                         "recompute {3} and gathered inputs {4}.\n",
                         formatTime(cost.forward.predictedMicros),
                         formatTime(cost.backward.predictedMicros), hiddenShare(total),
                         nameOf(options.recompute), options.regathers ? "regathered" : "kept");
  out << llvm::formatv("Wrote {0}: {1}, tp={2}, {3}, for {4}.\n", planPath, plan.model, plan.tp,
                       plan::toString(plan.dtype), cluster.name);
  if (llvm::any_of(plan.functions, runsExperts))
    out << "These times take the experts to be evenly loaded and as fast as cuBLASLt; their "
           "kernels are slower.\n";
  if (plan.tp > cluster.topology.gpusPerNode)
    out << llvm::formatv("A node has {0} GPUs, so these times include the network.\n",
                         cluster.topology.gpusPerNode);
  printFlow(out);
  printMemory(out);
  if (showsRegions) {
    for (const llvm::ArrayRef<Choice> region :
         llvm::concat<const llvm::ArrayRef<Choice>>(regions, flowFunctions))
      printRegion(out, region);
    out << "\nTimes are simulated, for one call at the top of each range.\n";
  } else {
    printReplacement(out);
    out << "--table shows each region's schedules, and why they were chosen.\n";
  }
  if (!alternatives.empty())
    printAlternatives(out);
  else if (plan.isTraining())
    out << "--compare shows the time and memory of each --recompute and of --regather.\n";
}

/// One who asked for a strategy must learn that it was replaced, even without the table.
void CompileReport::printReplacement(llvm::raw_ostream &out) const {
  if (options.strategy == "auto")
    return;
  for (const llvm::ArrayRef<Choice> region : regions)
    if (const Choice &choice = region.back(); choice.strategy != options.strategy) {
      out << llvm::formatv("Not every region is {0}. {1} is {2}: {3}.\n", options.strategy,
                           choice.function, choice.strategy, choice.reason);
      return;
    }
}

void CompileReport::printMemory(llvm::raw_ostream &out) const {
  const plan::Footprint &memory = cost.memory;
  out << "Memory per rank: " << formatBytes(memory.totalBytes()) << " of "
      << formatBytes(cluster.memoryBytes) << " (weights " << formatBytes(memory.weightBytes);
  if (plan.isTraining())
    out << ", gradients " << formatBytes(memory.gradientBytes) << ", saved activations "
        << formatBytes(memory.savedBytes) << ", inputs and outputs "
        << formatBytes(memory.tensorBytes) << ", scratch " << formatBytes(memory.scratchBytes);
  else
    out << ", activations " << formatBytes(activationBytes(memory));
  out << ", communication " << formatBytes(memory.sharedBytes) << ", kernel workspace "
      << formatBytes(memory.kernelBytes) << ").\n";
}

void CompileReport::printAlternatives(llvm::raw_ostream &out) const {
  constexpr auto left = Table::Align::Left;
  Table table({{"recompute", left},
               {"inputs", left},
               {"forward"},
               {"backward"},
               {"total"},
               {"hidden"},
               {"saved"},
               {"peak"},
               {"fits", left}});
  for (const auto &[recompute, regathers, each] : alternatives)
    table.addRow({nameOf(recompute), regathers ? "regathered" : "kept",
                  formatTime(each.forward.predictedMicros),
                  formatTime(each.backward.predictedMicros),
                  formatTime(each.total().predictedMicros), formatShare(hiddenShare(each.total())),
                  formatBytes(each.memory.savedBytes), formatBytes(each.memory.totalBytes()),
                  each.memory.totalBytes() <= cluster.usableBytes() ? "yes" : "no"});
  out << "\nWays to save activations, at " << formatCount(plan.maxTokens) << " tokens:\n";
  table.print(out);
}

void CompileReport::printJson(llvm::raw_ostream &out) const {
  llvm::json::Object report = costJson(cost, cluster, plan.isTraining());
  report["plan"] = jsonText(planPath);
  report["model"] = jsonText(plan.model);
  report["cluster"] = jsonText(cluster.name);
  report["tp"] = plan.tp;
  report["dtype"] = plan::toString(plan.dtype);
  report["max_tokens"] = plan.maxTokens;
  report["mode"] = plan.isTraining() ? "train" : "infer";
  report["predicted_gain"] = gain();
  report["regions"] = llvm::json::Array(llvm::map_range(regions, regionJson));
  if (const plan::Plan *flow = flowOf(plan)) {
    const auto rangeJson = [](plan::Range range) -> llvm::json::Value {
      return llvm::json::Object{{"from_tokens", range.begin}, {"up_to_tokens", range.end() - 1}};
    };
    report["flow"] = llvm::json::Object{
        {"serves", llvm::json::Array(llvm::map_range(flow->servedTokens, rangeJson))},
        {"functions", llvm::json::Array(llvm::map_range(flowFunctions, regionJson))}};
  }
  if (plan.isTraining()) {
    report["recompute"] = nameOf(options.recompute);
    report["regather"] = options.regathers;
  }
  if (!alternatives.empty())
    report["alternatives"] =
        llvm::json::Array(llvm::map_range(alternatives, [&](const RecomputeAlternative &each) {
          llvm::json::Object object = costJson(each.cost, cluster, /*isTraining=*/true);
          object["recompute"] = nameOf(each.recompute);
          object["regather"] = each.regathers;
          return llvm::json::Value(std::move(object));
        }));
  printJsonObject(out, std::move(report));
}

} // namespace tpo
