#include "KeepFlow.h"

#include "Scheduling/Lanes/Lanes.h"
#include "plan/flow/Flow.h"
#include "tpo/Simulator/Prediction.h"

#include <cmath>
#include <numeric>
#include <set>

using namespace mlir;

namespace tpo {
namespace {

/// A flow costs start-up time and memory, and its attention is the least certain of the prices. So
/// it must win by as much as any overlap must.
constexpr double worthFlowing = 0.97;

/// Where either program changes its schedule. No range spans more than a doubling.
std::set<int64_t> findRangeEnds(const plan::Plan &regions, const plan::Plan &flow) {
  std::set<int64_t> ends;
  for (int64_t power = llvm::PowerOf2Ceil(2 * flow.tp); power < flow.maxTokens; power *= 2)
    ends.insert(power);
  for (const plan::Function &function :
       llvm::concat<const plan::Function>(regions.functions, flow.functions))
    for (const plan::Variant &variant : function.variants)
      ends.insert(variant.maxTokens);
  return ends;
}

bool overlaps(plan::Range tokens, ArrayRef<plan::Range> ranges) {
  return llvm::any_of(ranges,
                      [&](plan::Range range) { return plan::intersect(range, tokens).count > 0; });
}

} // namespace

std::vector<plan::Range> findFasterRanges(const Cluster &cluster, const plan::Plan &regions,
                                          const plan::Plan &flow) {
  const Cluster harsh = cluster.withHarshLink();
  const auto ratioAt = [&](int64_t tokens) {
    const std::vector<int64_t> shards = plan::evenShards(tokens, flow.tp);
    const auto expectedMicros = [&](const plan::Plan &program) {
      return std::lerp(predictProgram(cluster, program, shards).totalMicros,
                       predictProgram(harsh, program, shards).totalMicros, doubtWeight);
    };
    return expectedMicros(flow) / expectedMicros(regions);
  };
  std::vector<plan::Range> ranges;
  int64_t from = 1;
  for (const int64_t upTo : findRangeEnds(regions, flow)) {
    // In one block, only weight gradients could run under a flow's transfers.
    const bool hidesTransfers = llvm::any_of(flow.functions, [&](const plan::Function &function) {
      const plan::Variant &variant = function.variants[function.variantIndexFor(upTo)];
      return variant.blocks.size() > 1 ||
             (flow.isTraining() && variant.strategy != plan::strategies::serial);
    });
    const int64_t odd = std::min(std::midpoint(from, upTo) | 1, upTo);
    if (hidesTransfers && std::midpoint(ratioAt(odd), ratioAt(upTo)) < worthFlowing) {
      if (ranges.empty() || ranges.back().end() != from)
        ranges.push_back({from, 0});
      ranges.back().count += upTo - from + 1;
    }
    from = upTo + 1;
  }
  return ranges;
}

void serveOnly(sched::PlanOp flow, ArrayRef<plan::Range> ranges) {
  const int64_t capacity = ranges.back().end() - 1;
  for (sched::FunctionOp function : flow.getOps<sched::FunctionOp>()) {
    int64_t from = 1;
    for (sched::VariantOp variant :
         llvm::make_early_inc_range(function.getOps<sched::VariantOp>())) {
      const auto upTo = static_cast<int64_t>(variant.getUpTo());
      if (overlaps({from, upTo - from + 1}, ranges))
        variant.setUpTo(std::min(upTo, capacity));
      else
        variant.erase();
      from = upTo + 1;
    }
  }
  SmallVector<int64_t> ends;
  for (const plan::Range range : ranges)
    ends.append({range.begin, range.end() - 1});
  flow.setServes(ends);
  flow.setMaxTokens(capacity);
  flow.setMaxShardRows(llvm::divideCeil(capacity, flow.getTp()));
}

std::vector<Choice> keepChoicesFor(ArrayRef<Choice> choices, ArrayRef<plan::Range> ranges) {
  std::vector<Choice> kept;
  for (const Choice &choice : choices)
    for (const plan::Range range : ranges)
      if (const plan::Range tokens = plan::intersect(
              range, {choice.fromTokens, choice.upToTokens - choice.fromTokens + 1});
          tokens.count > 0) {
        Choice &part = kept.emplace_back(choice);
        part.fromTokens = tokens.begin;
        part.upToTokens = tokens.end() - 1;
        part.isFlowing = true;
      }
  return kept;
}

} // namespace tpo
