#include "tpo/Export/ExportPlan.h"

#include "ExportGraph.h"
#include "Interleave.h"
#include "Tpo/Flow.h"
#include "plan/flow/Flow.h"
#include "tpo/Export/ExportSched.h"

#include <map>

using namespace mlir;

namespace tpo {
namespace {

plan::Weight exportWeight(sched::WeightOp op) {
  const auto names = op.getNames().getAsValueRange<StringAttr>();
  plan::Weight weight{std::vector<std::string>(names.begin(), names.end()), op.getType().getShape(),
                      op.getGradient()};
  if (const ArrayAttr sources = op.getSourcesAttr())
    for (const SourceAttr source : sources.getAsRange<SourceAttr>())
      weight.sources.push_back({std::string(source.getName()), source.getFirstRow(),
                                source.getStoredRows(), source.getTransposed()});
  return weight;
}

/// A plan names only the edges that the order of a lane does not give.
void dropEdgesWithinLanes(plan::Function &function) {
  for (plan::Variant &variant : function.variants)
    for (plan::Step &step : variant.steps)
      std::erase_if(step.after,
                    [&](int earlier) { return variant.steps[earlier].lane == step.lane; });
}

FailureOr<plan::Plan> exportProgram(ModuleOp module) {
  FailureOr<sched::PlanOp> op = getPlan(module);
  if (failed(op))
    return failure();
  if (!op->getScratchBytes() || !op->getSharedBytes())
    return emitError(op->getLoc(), "the plan's buffers have no offsets; run "
                                   "--sched-layout-workspace first");
  plan::Plan plan = exportSchedule(*op);
  if (op->getInterleavedQkv() && failed(interleaveQkv(plan, op->getLoc())))
    return failure();
  return plan;
}

/// Each program lists the weights in the order in which its own calls take them.
LogicalResult takeWeightsOf(const plan::Plan &plan, plan::Plan &flow, Location loc) {
  std::multimap<StringRef, int> byName;
  for (auto [index, weight] : llvm::enumerate(plan.weights))
    byName.emplace(weight.names.front(), static_cast<int>(index));
  std::vector<int> indices;
  for (const plan::Weight &weight : flow.weights) {
    const auto [first, last] = byName.equal_range(weight.names.front());
    const auto found = std::find_if(
        first, last, [&](const auto &entry) { return plan.weights[entry.second] == weight; });
    if (found == last)
      return emitError(loc, "the flow packs '")
             << weight.names.front() << "' in another way than the regions do; use flow never";
    indices.push_back(found->second);
  }
  for (plan::Call &call : llvm::concat<plan::Call>(flow.calls, flow.backwardCalls))
    for (int &weight : call.weights)
      weight = indices[weight];
  return success();
}

} // namespace

LogicalResult exportFlow(ModuleOp module, plan::Plan &plan) {
  FailureOr<plan::Plan> flow = exportProgram(module);
  if (failed(flow) || failed(takeWeightsOf(plan, *flow, module.getLoc())))
    return failure();
  const plan::ArenaBytes needed = plan::flowArenaBytes(*flow);
  plan.scratchBytes = std::max(plan.scratchBytes, needed.scratch);
  plan.sharedBytes = std::max(plan.sharedBytes, needed.shared);
  plan::setFlow(plan, std::move(*flow));
  return success();
}

FailureOr<sched::PlanOp> getPlan(ModuleOp module) {
  auto plans = module.getOps<sched::PlanOp>();
  if (!llvm::hasSingleElement(plans))
    return emitError(module.getLoc(), "expected one sched.plan in the module; make it with "
                                      "tpo-opt --tpo-pipeline, or --tpo-expand-schedule");
  return *plans.begin();
}

plan::Plan exportHeader(sched::PlanOp op) {
  return {.model = op.getModel().str(),
          .cluster = op.getCluster().str(),
          .tp = static_cast<int>(op.getTp()),
          .dtype = sched::getDType(op.getDtype()),
          .maxTokens = static_cast<int64_t>(op.getMaxTokens()),
          .maxShardRows = static_cast<int64_t>(op.getMaxShardRows()),
          .scratchBytes = static_cast<int64_t>(op.getScratchBytes().value_or(0)),
          .sharedBytes = static_cast<int64_t>(op.getSharedBytes().value_or(0)),
          .isDeterministic = op.getDeterministic(),
          .isFlowing = op.getFlowing()};
}

plan::Plan exportSchedule(sched::PlanOp op) {
  plan::Plan plan = exportHeader(op);
  if (const ArrayAttr algorithms = op.getAlgorithmsAttr())
    for (const sched::AlgorithmAttr each : algorithms.getAsRange<sched::AlgorithmAttr>())
      plan.gemmChoices.push_back({each.getKind(), each.getInputColumns(), each.getOutputColumns(),
                                  each.getLeastRows(), each.getMostRows(),
                                  each.getAlgorithm().str()});
  for (ArrayRef<int64_t> ends = op.getServes().value_or(ArrayRef<int64_t>()); ends.size() >= 2;
       ends = ends.drop_front(2))
    plan.servedTokens.push_back({ends[0], ends[1] - ends[0] + 1});
  llvm::StringMap<int> functions;
  for (sched::FunctionOp function : op.getOps<sched::FunctionOp>()) {
    functions[function.getSymName()] = static_cast<int>(plan.functions.size());
    dropEdgesWithinLanes(plan.functions.emplace_back(exportFunction(function)));
  }
  DenseMap<Value, int> indices;
  for (sched::TensorOp tensor : op.getOps<sched::TensorOp>()) {
    indices[tensor] = static_cast<int>(plan.tensors.size());
    plan.tensors.push_back({tensor.getName().str(), tensor.getRole(), tensor.getType().getShape(),
                            static_cast<int64_t>(tensor.getOffsetBytes().value_or(0))});
  }
  for (sched::WeightOp weight : op.getOps<sched::WeightOp>()) {
    indices[weight] = static_cast<int>(plan.weights.size());
    plan.weights.push_back(exportWeight(weight));
  }
  for (sched::CallOp call : op.getOps<sched::CallOp>()) {
    std::vector<plan::Call> &calls = call.getBackward() ? plan.backwardCalls : plan.calls;
    plan::Call &exported = calls.emplace_back(plan::Call{functions.at(call.getCallee())});
    for (const Value operand : call.getArguments())
      (isa<sched::WeightType>(operand.getType()) ? exported.weights : exported.arguments)
          .push_back(indices.lookup(operand));
  }
  return plan;
}

FailureOr<plan::Plan> exportPlan(ModuleOp module) {
  FailureOr<plan::Plan> plan = exportProgram(module);
  if (failed(plan))
    return failure();
  if (const ModuleOp flow = findFlow(module); flow && failed(exportFlow(flow, *plan)))
    return failure();
  if (auto reference = module.lookupSymbol<ModuleOp>(TpoDialect::referenceModuleName)) {
    FailureOr<plan::Graph> graph = exportGraph(reference);
    if (failed(graph))
      return failure();
    plan->reference = std::move(*graph);
  }
  return plan;
}

} // namespace tpo
