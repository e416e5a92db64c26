#include "RegionGroup.h"

#include "Scheduling/Fusion/MultiGemm.h"

#include "llvm/ADT/STLExtras.h"

namespace tpo {
namespace {

CostModel modelOf(const Team &team, const Team::Member &member) {
  return {team.cluster, team.plan, member.function};
}

plan::Variant variantOf(const Team::Member &member, Pick pick) {
  plan::Variant variant = member.function.variants[pick.candidate];
  variant.maxTokens = pick.maxTokens;
  variant.rowAlignment = pick.rowAlignment;
  return variant;
}

void accumulate(Timing &total, double weight, const Timing &timing) {
  total.micros += weight * timing.micros;
  total.computeMicros += weight * timing.computeMicros;
  total.hostMicros += weight * timing.hostMicros;
  total.transferMicros += weight * timing.transferMicros;
}

} // namespace

Lineup Team::lineUp(Pick pick, Effort effort) const {
  Lineup lineup{pick};
  for (const Member &member : members) {
    lineup.members.push_back(assignLanes(modelOf(*this, member), variantOf(member, pick), effort));
    accumulate(lineup.timing, member.weight, lineup.members.back().timing);
  }
  return lineup;
}

Timing Team::time(const Lineup &lineup, int64_t tokens) const {
  Timing total;
  for (auto [member, assignment] : llvm::zip_equal(members, lineup.members))
    accumulate(total, member.weight, modelOf(*this, member).time(assignment.variant, tokens));
  return total;
}

double Team::leastMicros(Pick pick) const {
  double micros = 0;
  for (const Member &member : members)
    micros += member.weight * tpo::leastMicros(modelOf(*this, member), variantOf(member, pick));
  return micros;
}

bool Team::isWorthFusing(size_t candidate) const {
  const plan::Variant &variant = members.front().function.variants[candidate];
  // No GPU runs f32. Such a plan is fused only on request, to check the schedule exactly.
  return plan.dtype != plan::DType::F32 &&
         (variant.blocks.size() == 1 ? members.size() == 1 : canChain(variant));
}

std::optional<std::string> Team::findFusionObstacle(size_t candidate) const {
  for (const Member &member : members)
    if (const plan::Variant &variant = member.function.variants[candidate];
        variant.strategy == plan::strategies::fused)
      if (auto obstacle = tpo::findFusionObstacle(modelOf(*this, member), variant))
        return obstacle;
  return std::nullopt;
}

} // namespace tpo
