#include "GroupChooser.h"

#include "BackwardOverlap.h"
#include "ChoiceText.h"
#include "Conversion/ExpandFunction.h"
#include "ScheduleSearch.h"
#include "plan/Limits.h"
#include "tpo/Export/ExportSched.h"

using namespace mlir;

namespace tpo {
namespace {

SmallVector<ScheduleAttr> getGivenSchedules(func::FuncOp region) {
  const auto given = region->getAttrOfType<ArrayAttr>(TpoDialect::schedulesAttrName);
  return given ? llvm::to_vector(given.getAsRange<ScheduleAttr>()) : SmallVector<ScheduleAttr>();
}

template <typename... Ops>
bool holdsAnyOf(func::FuncOp region) {
  return region
      .walk([](Operation *op) {
        return isa<Ops...>(op) ? WalkResult::interrupt() : WalkResult::advance();
      })
      .wasInterrupted();
}

bool cutAlike(ScheduleAttr lhs, ScheduleAttr rhs) {
  return lhs.getUpTo() == rhs.getUpTo() && lhs.getBlocks() == rhs.getBlocks() &&
         lhs.getAlign() == rhs.getAlign();
}

/// Collects one region's schedules, and explains each.
class RegionChooser {
public:
  RegionChooser(CalledRegion called, const CalledRegions &regions, const Cluster &cluster,
                sched::PlanOp scratch)
      : region(called.function), cluster(cluster), scratch(scratch), header(exportHeader(scratch)) {
    const auto label = region->getAttrOfType<StringAttr>(TpoDialect::labelAttrName);
    blank = {.function = region.getSymName().str(),
             .label = (label ? label : region.getSymNameAttr()).str(),
             .calls = called.calls,
             .hasWeightGradients = holdsAnyOf<WeightGradOp>(region)};
    if (header.tp > 1)
      region.walk([&](Operation *op) {
        if (isa<AllGatherOp, ReduceScatterOp, AllReduceOp, CrossEntropyOp>(op)) {
          std::string &name = blank.collectives.emplace_back(op->getName().stripDialect());
          llvm::replace(name, '_', '-');
        }
      });
    for (CalledRegion other : regions)
      if (other.function != region)
        blank.sharesCutsWith.push_back(other.function.getSymName().str());
  }

  [[nodiscard]] int64_t nextCount() const {
    return choices.empty() ? 1 : choices.back().upToTokens + 1;
  }
  [[nodiscard]] bool hasAllReduce() const {
    return header.tp > 1 && holdsAnyOf<AllReduceOp>(region);
  }
  [[nodiscard]] bool communicates() const { return !blank.collectives.empty(); }
  [[nodiscard]] bool canFuse() const { return !holdsAnyOf<InputGradOp>(region); }

  /// One variant for each candidate.
  FailureOr<plan::Function> expand(ArrayRef<Candidate> candidates) {
    auto builder = OpBuilder::atBlockEnd(scratch.getBody());
    const FailureOr<ExpandedFunction> function =
        expandFunction(builder, region, llvm::map_to_vector(candidates, [&](const Candidate &each) {
                         return getSchedule(each, header.maxTokens, 1);
                       }));
    if (failed(function))
      return failure();
    return exportFunction(function->op);
  }

  LogicalResult keep(ScheduleAttr schedule, const std::string &origin = "set by hand") {
    Candidate candidate{schedule.getStrategy().str(),
                        {schedule.getBlocks(), schedule.getOneShot()}};
    FailureOr<plan::Function> function = expand({Candidate(), candidate});
    if (failed(function))
      return failure();
    const CostModel model{cluster, header, *function};
    for (plan::Variant &variant : function->variants)
      variant.maxTokens = std::min(schedule.getUpTo(), header.maxTokens);
    plan::Variant &variant = function->variants[1];
    variant.rowAlignment = schedule.getAlign();
    if (candidate.strategy == plan::strategies::fused)
      if (const auto fallbackReason = whyNotFusable(model, variant)) {
        candidate.strategy = candidate.cut.blocks.size() == 1 ? plan::strategies::chunked
                                                              : plan::strategies::pipelined;
        return keep(getSchedule(candidate, schedule.getUpTo(), schedule.getAlign()),
                    *fallbackReason);
      }
    if (failed(record(schedule, assignLanes(model, variant),
                      assignLanes(model, function->variants[0]).timing)))
      return failure();
    choices.back().reason = origin + "; " + describeEffect(choices.back());
    return success();
  }

  /// Takes this region's part of what the search decided.
  LogicalResult accept(const LaneAssignment &chosen, const Timing &serial,
                       const Candidate &candidate, const std::optional<std::string> &forced,
                       const std::string &fallbackReason, ArrayRef<Alternative> alternatives) {
    const plan::Variant &variant = chosen.variant;
    if (failed(record(getSchedule({variant.strategy, {variant.blocks, candidate.cut.isOneShot}},
                                  variant.maxTokens, variant.rowAlignment),
                      chosen, serial)))
      return failure();
    Choice &choice = choices.back();
    choice.alternatives = alternatives;
    choice.searchedStrategy = candidate.strategy;
    choice.searchedBlocks = candidate.cut.blocks;
    if (!communicates())
      choice.reason = header.tp == 1 ? "one rank has no communication to hide"
                                     : "the region has no communication to hide";
    else if (forced == variant.strategy)
      choice.reason = "as asked; " + describeEffect(choice);
    else if (forced && fallbackReason.empty() && variant.strategy == plan::strategies::serial)
      choice.reason = *forced + " has no cut for this region and range; " + describeEffect(choice);
    else
      choice.reason = describeFreeChoice(choice);
    if (!fallbackReason.empty())
      choice.reason = fallbackReason + "; " + choice.reason;
    return success();
  }

  std::vector<Choice> finish() && {
    region->setAttr(TpoDialect::schedulesAttrName, ArrayAttr::get(region.getContext(), schedules));
    return std::move(choices);
  }

private:
  [[nodiscard]] ScheduleAttr getSchedule(const Candidate &candidate, int64_t upTo,
                                         int64_t align) const {
    return ScheduleAttr::get(region->getContext(), candidate.strategy, upTo, candidate.cut.blocks,
                             align, candidate.cut.isOneShot);
  }

  LogicalResult record(ScheduleAttr schedule, const LaneAssignment &chosen, const Timing &serial) {
    const plan::Variant &variant = chosen.variant;
    if (std::ssize(variant.steps) > plan::limits::steps)
      return emitError(region.getLoc(), "the ")
             << variant.strategy << " schedule of the region that starts here has "
             << variant.steps.size() << " steps, over the limit of " << plan::limits::steps
             << "; use the serial strategy or a smaller tp, or compile the graph in parts";
    Choice choice = blank;
    choice.fromTokens = nextCount();
    choice.upToTokens = variant.maxTokens;
    choice.strategy = variant.strategy;
    choice.blocks = variant.blocks;
    choice.serialMicros = serial.micros;
    choice.chosenMicros = chosen.timing.micros;
    choice.computeMicros = serial.computeMicros;
    if (hasAllReduce())
      choice.isOneShot = schedule.getOneShot();
    choices.push_back(std::move(choice));
    schedules.push_back(schedule);
    return success();
  }

  func::FuncOp region;
  const Cluster &cluster;
  sched::PlanOp scratch;
  plan::Plan header;
  /// What all of its choices have in common.
  Choice blank;
  SmallVector<Attribute> schedules;
  std::vector<Choice> choices;
};

/// A region with no schedules of its own takes those of another in its group.
LogicalResult keepGiven(const CalledRegions &regions, MutableArrayRef<RegionChooser> choosers,
                        int64_t maxTokens) {
  SmallVector<ScheduleAttr> common;
  for (const CalledRegion &member : regions)
    if (common.empty())
      common = getGivenSchedules(member.function);
  for (auto [member, chooser] : llvm::zip_equal(regions, choosers)) {
    SmallVector<ScheduleAttr> own = getGivenSchedules(member.function);
    if (own.empty())
      own = common;
    if (!llvm::equal(own, common, cutAlike))
      return emitError(member.function->getLoc(),
                       "this region shares tensors in block order with one whose schedules have "
                       "other cuts; give both the same up_to, blocks and align");
    for (const ScheduleAttr schedule : own)
      if (chooser.nextCount() <= maxTokens && failed(chooser.keep(schedule)))
        return failure();
  }
  return success();
}

LogicalResult search(RegionGroup group, const CalledRegions &regions,
                     MutableArrayRef<RegionChooser> choosers, int64_t fromTokens,
                     const std::optional<std::string> &forced, const DroppedCandidates &dropped) {
  const std::optional<std::string> allowed =
      llvm::any_of(choosers, std::mem_fn(&RegionChooser::communicates)) ? forced
                                                                        : plan::strategies::serial;
  group.candidates =
      getCandidates(allowed, llvm::any_of(choosers, std::mem_fn(&RegionChooser::hasAllReduce)));
  for (CalledRegion member : regions)
    llvm::erase_if(group.candidates, [&](const Candidate &candidate) {
      return dropped.contains(member.function.getSymName().str(), candidate);
    });
  // Unasked, a flow with a backward pass is not fused: that would double its search, for no gain.
  const bool mayFuseFlow = forced || llvm::all_of(choosers, std::mem_fn(&RegionChooser::canFuse));
  if (group.plan.isFlowing)
    llvm::erase_if(group.candidates, [&](const Candidate &candidate) {
      return !suitsFlow(candidate, group.plan.tp, allowed) ||
             (candidate.strategy == plan::strategies::fused && !mayFuseFlow);
    });
  // A backward region follows the cuts of a fused forward one, without being fused itself.
  std::vector<Candidate> unfused = group.candidates;
  if (llvm::any_of(choosers, std::mem_fn(&RegionChooser::canFuse)))
    for (Candidate &candidate : unfused)
      if (candidate.strategy == plan::strategies::fused)
        candidate.strategy = plan::strategies::pipelined;
  for (auto [member, chooser] : llvm::zip_equal(regions, choosers)) {
    FailureOr<plan::Function> function =
        chooser.expand(chooser.canFuse() ? group.candidates : unfused);
    if (failed(function))
      return failure();
    const auto weight = static_cast<double>(std::max<int64_t>(member.calls, 1)) /
                        static_cast<double>(std::max<int64_t>(regions.front().calls, 1));
    group.members.push_back({std::move(*function), weight});
  }

  std::vector<RangeDecision> decisions = searchSchedules(group, fromTokens, allowed);
  if (!allowed)
    addBackwardOverlap(group, decisions);
  for (const RangeDecision &decision : decisions)
    for (auto [chooser, chosen, serial] :
         llvm::zip_equal(choosers, decision.chosen.members, decision.serial.members)) {
      const bool gaveWay = allowed == plan::strategies::fused && !chooser.canFuse();
      if (failed(chooser.accept(
              chosen, serial.timing, group.candidates[decision.chosen.pick.candidate], forced,
              gaveWay ? inputGradientsNotFusable : decision.fallbackReason, decision.alternatives)))
        return failure();
    }
  return success();
}

} // namespace

FailureOr<std::vector<Choice>> chooseSchedules(const CalledRegions &regions, const Cluster &cluster,
                                               sched::PlanOp scratch,
                                               const std::optional<std::string> &forced,
                                               int64_t leastTokens,
                                               const DroppedCandidates &dropped) {
  const plan::Plan header = exportHeader(scratch);
  std::vector<RegionChooser> choosers;
  for (const CalledRegion &member : regions)
    choosers.emplace_back(member, regions, cluster, scratch);
  if (!forced && failed(keepGiven(regions, choosers, header.maxTokens)))
    return failure();
  const int64_t fromTokens = std::max(leastTokens, choosers.front().nextCount());
  if (fromTokens <= header.maxTokens &&
      failed(search({cluster, header}, regions, choosers, fromTokens, forced, dropped)))
    return failure();

  std::vector<Choice> choices;
  for (RegionChooser &chooser : choosers)
    llvm::append_range(choices, std::move(chooser).finish());
  return choices;
}

} // namespace tpo
