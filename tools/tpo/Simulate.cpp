#include "Command.h"
#include "plan/Plan.h"
#include "plan/Window.h"
#include "plan/json/PlanJson.h"
#include "support/Files.h"
#include "tpo/Reports/Output.h"
#include "tpo/Reports/PredictionReport.h"
#include "tpo/Reports/Trace.h"

#include <numeric>

namespace cl = llvm::cl;

namespace tpo {

cl::SubCommand simulateCommand("simulate", "Predict a plan's time on a batch");

namespace {

const cl::sub inCommand(simulateCommand);

TextOption planPath(cl::Positional, inCommand, cl::desc("<plan>"));
TextOption clusterName("cluster", inCommand, cl::value_desc("C"),
                       cl::desc("A built-in profile or a YAML file (default the plan's)"));
TextOption tokens("tokens", inCommand, cl::value_desc("N,..."),
                  cl::desc("One batch for each token count"));
TextOption shards("shards", inCommand, cl::value_desc("N,..."),
                  cl::desc("Each rank's rows in one batch (default an even split)"));
TextOption lengths("lengths", inCommand, cl::value_desc("N,..."),
                   cl::desc("The sequences of one batch (default the profile's typical length)"));
TextOption tracePath("trace", inCommand, cl::value_desc("FILE"),
                     cl::desc("Write one batch's timeline as a Chrome trace"));
cl::opt<bool> json("json", inCommand, cl::desc("Print one JSON object"));

using Batch = std::vector<int64_t>;

void requireFits(const plan::Plan &plan, int64_t count) {
  if (count > plan.maxTokens)
    refuse("a batch of ", count, " tokens is over the plan's capacity of ", plan.maxTokens,
           "; compile with --max-tokens ", count);
}

Batch readShards(const plan::Plan &plan) {
  Batch rows = parseCounts(shards, 0, largestCount);
  if (std::ssize(rows) != plan.tp)
    refuse("--shards has ", rows.size(), " entries, but the plan has tp=", plan.tp,
           "; give one for each rank");
  const int64_t total = std::reduce(rows.begin(), rows.end());
  if (!tokens.empty() && parseCounts(tokens, 0, largestCount) != Batch{total})
    refuse("--shards add up to ", total, ", but --tokens is ", tokens.getValue(),
           "; make them equal, or leave out --tokens");
  requireFits(plan, total);
  return rows;
}

/// Each sequence's first token, then their total. Empty without --lengths.
std::vector<int32_t> readSequenceStarts(const plan::Plan &plan) {
  if (lengths.empty())
    return {};
  std::vector<int32_t> starts{0};
  for (const int64_t length : parseCounts(lengths, 0, largestCount)) {
    requireFits(plan, starts.back() + length);
    starts.push_back(static_cast<int32_t>(starts.back() + length));
  }
  if (!tokens.empty() && parseCounts(tokens, 0, largestCount) != Batch{starts.back()})
    refuse("--lengths add up to ", starts.back(), ", but --tokens is ", tokens.getValue(),
           "; make them equal, or leave out --tokens");
  return starts;
}

std::vector<Batch> readBatches(const plan::Plan &plan, std::span<const int32_t> starts) {
  if (!shards.empty()) {
    const Batch rows = readShards(plan);
    if (const int64_t total = std::reduce(rows.begin(), rows.end());
        !starts.empty() && total != starts.back())
      refuse("--shards add up to ", total, ", but --lengths to ", starts.back(),
             "; make them equal, or leave out --shards");
    return {rows};
  }
  if (!starts.empty())
    return {plan::evenShards(starts.back(), plan.tp)};
  if (tokens.empty())
    refuse("no batch was given; use --tokens, --lengths or --shards");
  std::vector<Batch> batches;
  for (const int64_t count : parseCounts(tokens, 0, largestCount)) {
    requireFits(plan, count);
    batches.push_back(plan::evenShards(count, plan.tp));
  }
  return batches;
}

} // namespace

void runSimulate() {
  if (planPath.empty())
    refuse("no plan was given; name a file that tpo compile wrote");
  const plan::Plan plan = plan::loadPlan(planPath);
  const Cluster cluster =
      requireCluster(clusterName.empty() ? plan.cluster : clusterName.getValue());
  const std::vector<int32_t> starts = readSequenceStarts(plan);
  const std::vector<Batch> batches = readBatches(plan, starts);

  if (!tracePath.empty()) {
    if (batches.size() > 1)
      refuse("--trace shows one batch; give one token count");
    requireDistinct(tracePath, planPath);
    requireDistinct(tracePath, cluster.name);
    writeFileAtomically(tracePath, chromeTrace(cluster, plan, batches.front(), starts));
  }

  std::vector<Prediction> predictions;
  predictions.reserve(batches.size());
  for (const Batch &batch : batches)
    predictions.push_back(predict(cluster, plan, batch, starts));
  if (json)
    printJsonObject(llvm::outs(), predictionsToJson(predictions, cluster));
  else
    printPredictions(llvm::outs(), predictions, cluster);
}

} // namespace tpo
