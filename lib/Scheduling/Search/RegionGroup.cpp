#include "RegionGroup.h"

#include "Scheduling/Fusion/MultiGemm.h"

#include "llvm/ADT/STLExtras.h"

namespace tpo {
namespace {

CostModel modelOf(const RegionGroup &group, const RegionGroup::Member &member) {
  return {group.cluster, group.plan, member.function};
}

plan::Variant variantOf(const RegionGroup::Member &member, const Pick &pick) {
  plan::Variant variant = member.function.variants[pick.candidate];
  variant.maxTokens = pick.maxTokens;
  variant.rowAlignment = pick.rowAlignment;
  if (!pick.blocks.empty())
    variant.blocks = pick.blocks;
  return variant;
}

void accumulate(Timing &total, double weight, const Timing &timing) {
  total.micros += weight * timing.micros;
  total.computeMicros += weight * timing.computeMicros;
  total.hostMicros += weight * timing.hostMicros;
  total.deviceMicros += weight * timing.deviceMicros;
  total.transferMicros += weight * timing.transferMicros;
}

} // namespace

ScheduledCandidate RegionGroup::schedule(const Pick &pick, Effort effort) const {
  ScheduledCandidate scheduled{pick};
  for (const Member &member : members) {
    scheduled.members.push_back(
        assignLanes(modelOf(*this, member), variantOf(member, pick), effort));
    accumulate(scheduled.timing, member.weight, scheduled.members.back().timing);
  }
  return scheduled;
}

Timing RegionGroup::time(const ScheduledCandidate &scheduled, int64_t tokens,
                         const Cluster &machine) const {
  Timing total;
  for (auto [member, assignment] : llvm::zip_equal(members, scheduled.members))
    accumulate(total, member.weight,
               CostModel{machine, plan, member.function}.time(assignment.variant, tokens));
  return total;
}

double RegionGroup::leastMicros(const Pick &pick) const {
  double micros = 0;
  for (const Member &member : members)
    micros += member.weight * tpo::leastMicros(modelOf(*this, member), variantOf(member, pick));
  return micros;
}

bool RegionGroup::isWorthFusing(size_t candidate) const {
  // A flow's first function is only the way into the layers.
  const Member &main =
      plan.isFlowing ? *std::ranges::max_element(members, {}, &Member::weight) : members.front();
  const plan::Variant &variant = main.function.variants[candidate];
  // No GPU runs f32. Such a plan is fused only on request, to check the schedule exactly.
  return plan.dtype != plan::DType::F32 &&
         (variant.blocks.size() == 1 ? members.size() == 1 : canFormMultiGemm(variant));
}

std::optional<std::string> RegionGroup::whyNotFusable(size_t candidate) const {
  for (const Member &member : members)
    if (const plan::Variant &variant = member.function.variants[candidate];
        variant.strategy == plan::strategies::fused)
      if (auto reason = tpo::whyNotFusable(modelOf(*this, member), variant))
        return reason;
  return std::nullopt;
}

} // namespace tpo
