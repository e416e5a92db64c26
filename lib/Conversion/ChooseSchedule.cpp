#include "ExpandFunction.h"
#include "LoadCluster.h"
#include "ScheduleSearch.h"
#include "plan/Limits.h"
#include "plan/Names.h"
#include "tpo/Conversion/Passes.h"
#include "tpo/Export/ExportSched.h"

#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace tpo {

#define GEN_PASS_DEF_CHOOSESCHEDULEPASS
#include "lib/Conversion/Passes.h.inc"

namespace {

std::string inMicros(double micros) {
  return micros < 10 ? llvm::formatv("{0:F1} us", micros) : llvm::formatv("{0:F0} us", micros);
}

/// What a schedule does about the time that the serial one spends communicating.
std::string describeEffect(const Choice &choice) {
  const std::string exposed = inMicros(choice.serialMicros - choice.computeMicros);
  const double saved = choice.serialMicros - choice.chosenMicros;
  if (choice.strategy == plan::Strategy::Serial)
    return "leaves " + exposed + " of communication exposed";
  if (saved < 0)
    return "costs " + inMicros(-saved) + " more than no overlap";
  if (choice.strategy == plan::Strategy::Pipelined && choice.blocks.size() == 1)
    return "peer copies save " + inMicros(saved) + " of the " + exposed + " that collectives take";
  return "hides " + inMicros(saved) + " of " + exposed + " of communication";
}

std::string describe(const Choice &choice) {
  std::string strategy = plan::toString(choice.strategy);
  if (choice.blocks.size() > 1)
    strategy += llvm::formatv(" in blocks of {0:$[:]}",
                              llvm::make_range(choice.blocks.begin(), choice.blocks.end()));
  std::string times = inMicros(choice.chosenMicros);
  if (choice.strategy != plan::Strategy::Serial)
    times += ", against " + inMicros(choice.serialMicros) + " serial";
  return llvm::formatv("{0}: {1} from {2} to {3} tokens: {4} (simulated at {3} tokens: {5})",
                       choice.label, strategy, choice.fromTokens, choice.upToTokens, choice.reason,
                       times);
}

/// Decides one region, and explains each decision.
class RegionChooser {
public:
  RegionChooser(func::FuncOp region, const Cluster &cluster, sched::PlanOp scratch)
      : region(region), cluster(cluster), scratch(scratch), header(exportHeader(scratch)) {}

  FailureOr<std::vector<Choice>> run(std::optional<plan::Strategy> forced) && {
    const auto given = region->getAttrOfType<ArrayAttr>(TpoDialect::schedulesAttrName);
    if (given && !forced)
      for (const ScheduleAttr schedule : given.getAsRange<ScheduleAttr>())
        if (nextCount() <= header.maxTokens && failed(keep(schedule)))
          return failure();
    if (nextCount() <= header.maxTokens && failed(search(forced)))
      return failure();
    region->setAttr(TpoDialect::schedulesAttrName, ArrayAttr::get(region.getContext(), schedules));
    return std::move(choices);
  }

private:
  [[nodiscard]] int64_t nextCount() const {
    return choices.empty() ? 1 : choices.back().upToTokens + 1;
  }

  [[nodiscard]] ScheduleAttr getSchedule(const Candidate &candidate, int64_t upTo,
                                         int64_t align = 1) const {
    return ScheduleAttr::get(region->getContext(), static_cast<Strategy>(candidate.strategy), upTo,
                             candidate.blocks, align);
  }

  FailureOr<plan::Function> expand(ArrayRef<ScheduleAttr> variants) {
    auto builder = OpBuilder::atBlockEnd(scratch.getBody());
    const FailureOr<ExpandedFunction> function = expandFunction(builder, region, variants);
    if (failed(function))
      return failure();
    return exportFunction(function->op);
  }

  LogicalResult keep(ScheduleAttr schedule, const std::string &origin = "set by hand") {
    FailureOr<plan::Function> function = expand({getSchedule({}, 1), schedule});
    if (failed(function))
      return failure();
    const CostModel model{cluster, header, *function};
    for (plan::Variant &variant : function->variants)
      variant.maxTokens = std::min(schedule.getUpTo(), header.maxTokens);
    if (schedule.getStrategy() == Strategy::Fused)
      if (const auto obstacle = findFusionObstacle(model, function->variants[1])) {
        const std::vector<int64_t> blocks = schedule.getBlocks();
        const auto unfused =
            blocks.size() == 1 ? plan::Strategy::Chunked : plan::Strategy::Pipelined;
        return keep(getSchedule({unfused, blocks}, schedule.getUpTo(), schedule.getAlign()),
                    *obstacle);
      }
    const RangeDecision decision{nextCount(), assignLanes(model, function->variants[1]),
                                 assignLanes(model, function->variants[0]).timing};
    if (failed(checkStepCount(decision.chosen.variant)))
      return failure();
    Choice &choice = record(decision);
    choice.reason = origin + "; " + describeEffect(choice);
    schedules.push_back(schedule);
    return success();
  }

  LogicalResult search(std::optional<plan::Strategy> forced) {
    const bool communicates =
        header.tp > 1 && llvm::any_of(region.getOps(), llvm::IsaPred<AllGatherOp, ReduceScatterOp>);
    const FailureOr<plan::Function> function =
        expand(llvm::map_to_vector(getCandidates(), [&](const Candidate &candidate) {
          return getSchedule(candidate, header.maxTokens);
        }));
    if (failed(function))
      return failure();

    const CostModel model{cluster, header, *function};
    for (const RangeDecision &decision :
         searchSchedules(model, nextCount(), communicates ? forced : plan::Strategy::Serial)) {
      const plan::Variant &variant = decision.chosen.variant;
      if (failed(checkStepCount(variant)))
        return failure();
      schedules.push_back(
          getSchedule({variant.strategy, variant.blocks}, variant.maxTokens, variant.rowAlignment));
      Choice &choice = record(decision);
      if (!communicates)
        choice.reason = header.tp == 1 ? "one rank has no communication to hide"
                                       : "the region has no communication to hide";
      else if (forced == variant.strategy)
        choice.reason = "as asked; " + describeEffect(choice);
      else if (variant.strategy == plan::Strategy::Serial)
        choice.reason = "splitting the work costs about as much as the " +
                        inMicros(choice.serialMicros - choice.computeMicros) +
                        " it could hide, or more";
      else
        choice.reason = describeEffect(choice);
      if (!decision.obstacle.empty())
        choice.reason = decision.obstacle + "; " + choice.reason;
    }
    return success();
  }

  LogicalResult checkStepCount(const plan::Variant &variant) {
    if (std::ssize(variant.steps) <= plan::limits::steps)
      return success();
    return emitError(region.getLoc(), "the ")
           << plan::toString(variant.strategy) << " schedule of the region that starts here has "
           << variant.steps.size() << " steps, over the limit of " << plan::limits::steps
           << "; use the serial strategy or a smaller tp, or compile the graph in parts";
  }

  Choice &record(const RangeDecision &decision) {
    const auto label = region->getAttrOfType<StringAttr>(TpoDialect::labelAttrName);
    const auto uses = SymbolTable::getSymbolUses(region, region->getParentOp());
    return choices.emplace_back(Choice{.function = region.getSymName().str(),
                                       .label = (label ? label : region.getSymNameAttr()).str(),
                                       .calls = uses ? llvm::size(*uses) : 0,
                                       .fromTokens = decision.fromTokens,
                                       .upToTokens = decision.chosen.variant.maxTokens,
                                       .strategy = decision.chosen.variant.strategy,
                                       .blocks = decision.chosen.variant.blocks,
                                       .serialMicros = decision.serial.micros,
                                       .chosenMicros = decision.chosen.timing.micros,
                                       .computeMicros = decision.serial.computeMicros});
  }

  func::FuncOp region;
  const Cluster &cluster;
  sched::PlanOp scratch;
  plan::Plan header;
  SmallVector<Attribute> schedules;
  std::vector<Choice> choices;
};

class ChooseSchedulePass : public impl::ChooseSchedulePassBase<ChooseSchedulePass> {
public:
  using Base::Base;
  ChooseSchedulePass(ChooseSchedulePassOptions options, std::vector<Choice> *report)
      : Base(std::move(options)), report(report) {}

  void runOnOperation() override {
    if (failed(checkOptions()) || failed(choose(getOperation())))
      signalPassFailure();
  }

private:
  LogicalResult checkOptions() {
    const Location nowhere = UnknownLoc::get(&getContext());
    if (maxTokens < 1 || maxTokens > plan::limits::tokens)
      return emitError(nowhere) << "a capacity of " << maxTokens.getValue()
                                << " tokens is out of range; use 1 to " << plan::limits::tokens;
    if (strategy == "auto" || symbolizeStrategy(strategy))
      return success();
    return emitError(nowhere) << "unknown strategy '" << strategy.getValue()
                              << "'; use auto, serial, chunked, pipelined or fused";
  }

  LogicalResult choose(ModuleOp module) {
    if (failed(checkReadyToSchedule(module)))
      return failure();
    const FailureOr<Cluster> profile = loadClusterOrReport(cluster, UnknownLoc::get(&getContext()));
    if (failed(profile))
      return failure();
    std::optional<plan::Strategy> forced;
    if (const std::optional<Strategy> named = symbolizeStrategy(strategy))
      forced = static_cast<plan::Strategy>(*named);

    OpBuilder builder(&getContext());
    const OwningOpRef<sched::PlanOp> scratch = createPlan(builder, module, maxTokens, cluster);
    for (func::FuncOp region : module.getOps<func::FuncOp>()) {
      if (region.isPublic() || !region.getOps<AttentionOp>().empty())
        continue;
      const auto choices = RegionChooser(region, *profile, *scratch).run(forced);
      if (failed(choices))
        return failure();
      for (const Choice &choice : *choices)
        emitRemark(region.getLoc(), describe(choice));
      if (report)
        llvm::append_range(*report, *choices);
    }
    module->setAttr(TpoDialect::clusterAttrName, builder.getStringAttr(cluster));
    module->setAttr(TpoDialect::maxTokensAttrName, builder.getI64IntegerAttr(maxTokens));
    return success();
  }

  std::vector<Choice> *report = nullptr;
};

} // namespace

std::unique_ptr<Pass> createChooseSchedulePass(ChooseSchedulePassOptions options,
                                               std::vector<Choice> *choices) {
  return std::make_unique<ChooseSchedulePass>(std::move(options), choices);
}

} // namespace tpo
