#include "BackwardOverlap.h"

#include "Scheduling/Lanes/Merging.h"

#include "llvm/ADT/STLExtras.h"

namespace tpo {
namespace {

ScheduledCandidate overlapUnderWeightGradients(const RegionGroup &group, size_t candidate,
                                               const ScheduledCandidate &serial) {
  ScheduledCandidate mixed = group.schedule({candidate, serial.pick.maxTokens});
  for (auto [own, plain] : llvm::zip_equal(mixed.members, serial.members))
    if (!hasWeightGradients(plain.variant) || own.timing.micros >= plain.timing.micros)
      own = plain;
  mixed.timing = group.time(mixed, serial.pick.maxTokens, group.cluster);
  return mixed;
}

/// The largest count of the range at which `mixed` does not pay, or the one below the range.
int64_t findLastSerialCount(const RegionGroup &group, const RangeDecision &range,
                            const ScheduledCandidate &mixed) {
  const Cluster harsh = group.cluster.withHarshLink();
  const auto doubtedMicros = [&](const ScheduledCandidate &scheduled, int64_t tokens) {
    const Timing timing = group.time(scheduled, tokens, harsh);
    return std::max(timing.micros, harsh.doubt.hostFactor * timing.hostMicros);
  };
  const auto pays = [&](int64_t tokens) {
    return group.time(mixed, tokens, group.cluster).micros <
               group.time(range.serial, tokens, group.cluster).micros &&
           doubtedMicros(mixed, tokens) <= doubtedMicros(range.serial, tokens);
  };
  int64_t last = mixed.pick.maxTokens;
  while (last >= range.fromTokens && pays(last)) {
    const int64_t below =
        std::max(static_cast<int64_t>(llvm::PowerOf2Ceil(last) / 2), range.fromTokens - 1);
    if (below < group.plan.tp || !pays(below + 1))
      break;
    last = below;
  }
  return last;
}

} // namespace

void addBackwardOverlap(const RegionGroup &group, std::vector<RangeDecision> &decisions) {
  const auto overlap = llvm::find(group.candidates, Candidate{plan::strategies::pipelined, Cut()});
  if (overlap == group.candidates.end() ||
      llvm::none_of(group.members, [](const RegionGroup::Member &member) {
        return hasWeightGradients(member.function.variants.front());
      }))
    return;
  std::vector<RangeDecision> split;
  for (RangeDecision &range : decisions) {
    if (range.chosen.pick.candidate == range.serial.pick.candidate) {
      ScheduledCandidate mixed =
          overlapUnderWeightGradients(group, overlap - group.candidates.begin(), range.serial);
      if (const int64_t last = findLastSerialCount(group, range, mixed);
          last < mixed.pick.maxTokens) {
        if (last >= range.fromTokens) {
          const ScheduledCandidate serial = group.schedule({.maxTokens = last});
          split.push_back({range.fromTokens, serial, serial});
        }
        range.fromTokens = last + 1;
        range.chosen = std::move(mixed);
      }
    }
    split.push_back(std::move(range));
  }
  decisions = std::move(split);
}

} // namespace tpo
