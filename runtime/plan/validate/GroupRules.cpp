// The rules that let one kernel stand for the members of a fused group.
#include "plan/Limits.h"
#include "plan/Operands.h"
#include "plan/Plan.h"
#include "plan/fusion/Direct.h"
#include "plan/fusion/Fusion.h"
#include "plan/validate/Rules.h"

#include <set>
#include <span>

namespace tpo::plan::rules {
namespace {

void checkMembers(const Place &place, const Variant &variant, const FusedGroup &group) {
  for (size_t member = 1; member < group.steps.size(); ++member) {
    const Place here = placeOf(place, variant, group.steps[member]);
    const size_t waits = variant.steps[group.steps[member]].after.size();
    here.require(group.activations[member - 1] == FusedGroup::noActivation, "it joins step ",
                 group.activations[member - 1], ", which is not a GEMM");
    here.require(waits <= 1, "it comes after ", waits,
                 " steps, but a member of a fused group has at most one in-kernel wait");
  }
}

/// The kernel tiles one run of rows, so the members must make one up in every batch.
void checkRows(const Place &place, const Plan &plan, const Function &function,
               const Variant &variant, const FusedGroup &group) {
  const Step &head = variant.steps[group.steps.front()];
  const bool isByBlock = head.rows.shard == Rows::allShards;
  std::set<int> covered;
  for (const int member : group.steps) {
    const Rows rows = variant.steps[member].rows;
    place.require(rows.block != Rows::allBlocks, "step ", member,
                  " of its fused group takes all blocks");
    place.require(!gemmOf(variant.steps[member].operation).transposesWeight, "step ", member,
                  " of its fused group has a transposed weight");
    place.require(isByBlock ? rows.shard == Rows::allShards
                            : rows.shard != Rows::allShards && rows.block == head.rows.block,
                  "its fused group must be whole blocks, or the shards of one block; step ", member,
                  " breaks the pattern");
    place.require(covered.insert(isByBlock ? rows.block : rows.shard).second,
                  "its fused group repeats rows in step ", member);
  }
  if (isByBlock)
    place.require(*covered.rbegin() - *covered.begin() + 1 == std::ssize(covered),
                  "the blocks of its fused group are not consecutive");
  else
    place.require(std::ssize(covered) == plan.tp, "its fused group covers ", covered.size(),
                  " of the block's ", plan.tp, " shards");

  const Gemm gemm = gemmOf(head.operation);
  for (const int buffer : {gemm.input.buffer, gemm.output.buffer})
    place.require(shapeOf(function, variant, buffer).space == RowSpace::Blocks ||
                      variant.blocks.size() == 1 || plan.isFlowing,
                  "the rows of its fused group do not lie back to back in buffer ", buffer,
                  ", which is not in block order");
}

void checkKeys(const Place &place, const Variant &variant, const std::vector<FusedGroup> &groups) {
  std::set<int> heads;
  std::set<int> lastEpilogues;
  for (const FusedGroup &group : groups) {
    heads.insert(group.steps.front());
    if (group.isMultiGemm)
      lastEpilogues.insert(group.activations.back());
  }
  bool opensLane = true;
  for (int index = 0; index < std::ssize(variant.steps); ++index) {
    const Step &step = variant.steps[index];
    if (const auto *launch = std::get_if<Launch>(&step.operation)) {
      const Place stepPlace = placeOf(place, variant, index);
      stepPlace.require(
          !launch->joinsPrevious || isGemm(step.operation) || lastEpilogues.contains(index),
          "only a GEMM can join a fused group, or the activation that ends a multi-GEMM kernel");
      stepPlace.require(!launch->joinsPrevious || !opensLane, "it has no previous step to join");
      stepPlace.requireWithin("spare_sms", launch->spareSms, 0, limits::spareSms);
      stepPlace.require(launch->spareSms == 0 || heads.contains(index),
                        "only the first member of a fused group has spare_sms");
    }
    opensLane &= step.lane != computeLane;
  }
}

/// In one kernel, peers still read the partial sums while the results are written.
void checkExchange(const Place &place, const Plan &plan, const Function &function,
                   const Variant &variant, const Exchange &exchange) {
  if (exchange.scatter == Exchange::none)
    return;
  const auto arguments = static_cast<int>(function.arguments.size());
  const auto bytesOf = [&](int index) {
    const Buffer &buffer = variant.buffers[index - arguments];
    return Range{buffer.offsetBytes,
                 buffer.arena == Arena::Shared ? plan.bytesOf(variant, buffer.shape) : 0};
  };
  const int source = std::get<Collective>(variant.steps[exchange.scatter].operation).source;
  const Range partial = bytesOf(source);
  for (const View view : operandsOf(variant.steps[exchange.launch].operation).writes)
    if (view.buffer >= arguments) {
      const Range written = bytesOf(view.buffer);
      placeOf(place, variant, exchange.launch)
          .require(std::max(partial.begin, written.begin) >= std::min(partial.end(), written.end()),
                   "it writes buffer ", view.buffer, ", which shares memory with buffer ", source,
                   " of the direct collective before it");
    }
}

} // namespace

Place placeOf(const Place &place, const Variant &variant, int step) {
  return place.inside("step ", step, " (", kindName(variant.steps[step].operation), ")")
      .at(&Fault::step, step);
}

void checkGroups(const Place &place, const Plan &plan, const Function &function,
                 const Variant &variant) {
  const std::vector<FusedGroup> groups = fusedGroupsOf(variant);
  for (const FusedGroup &group : groups) {
    const Place headPlace = placeOf(place, variant, group.steps.front());
    placeOf(place, variant, group.steps[1])
        .require(isGemm(variant.steps[group.steps[0]].operation), "it joins step ", group.steps[0],
                 ", which is not a GEMM");
    if (group.isMultiGemm) {
      checkMultiGemm(place, plan, function, variant, group);
      continue;
    }
    checkMembers(place, variant, group);
    headPlace.require(group.steps.size() <= Gemm::maxGroupSize, "its fused group has ",
                      group.steps.size(), " members, over the limit of ", Gemm::maxGroupSize);
    checkRows(headPlace, plan, function, variant, group);
    // A tile that straddles two members would have to wait for one and be done with the other.
    headPlace.require(!group.hasInKernelWaits || !group.announces,
                      "its fused group has both in-kernel waits and announcements");
  }
  checkKeys(place, variant, groups);
  for (const Exchange &exchange : exchangesOf(plan, function, variant))
    checkExchange(place, plan, function, variant, exchange);
}

} // namespace tpo::plan::rules
