#include "Candidates.h"

namespace tpo {

using plan::Strategy;

std::vector<Candidate> getCandidates(std::optional<Strategy> forced, bool hasAllReduce) {
  // Nothing hides the first block's first transfer or the last block's last, so small blocks at the
  // ends often pay. A single block overlaps nothing, but swaps whole collectives for peer copies.
  std::vector<Candidate> candidates{
      {Strategy::Serial},
      {Strategy::Chunked},
      {Strategy::Pipelined},
      {Strategy::Pipelined, {1, 1}},
      {Strategy::Pipelined, {1, 1, 1}},
      {Strategy::Pipelined, {1, 2, 1}},
      {Strategy::Pipelined, {3, 3, 2}},
      {Strategy::Pipelined, {1, 3, 4}},
      {Strategy::Pipelined, {1, 1, 1, 1}},
      {Strategy::Pipelined, {1, 2, 2, 1}},
      {Strategy::Pipelined, {1, 2, 3, 2}},
      {Strategy::Pipelined, {1, 3, 3, 1}},
      {Strategy::Pipelined, {1, 3, 4, 3, 1}},
      {Strategy::Pipelined, {1, 2, 2, 2, 1}},
      {Strategy::Pipelined, {1, 1, 1, 1, 1, 1}},
      {Strategy::Pipelined, {1, 1, 1, 1, 1, 1, 1, 1}},
      {Strategy::Fused},
      {Strategy::Fused, {1, 1}},
      {Strategy::Fused, {1, 1, 1}},
      {Strategy::Fused, {1, 2, 1}},
      {Strategy::Fused, {1, 1, 1, 1}},
      {Strategy::Fused, {1, 3, 3, 1}},
      {Strategy::Fused, {1, 2, 2, 2, 1}},
      {Strategy::Fused, {1, 3, 4, 3, 1}},
      {Strategy::Fused, {1, 1, 1, 1, 1, 1}},
      {Strategy::Fused, {1, 2, 3, 4, 4, 2}},
      {Strategy::Fused, {1, 1, 1, 1, 1, 1, 1, 1}},
      {Strategy::Fused, {1, 1, 2, 2, 3, 3, 2, 1, 1}},
  };
  // One shot saves a round of latency, and sends tp / 2 times the bytes. So it suits a few rows, or
  // two ranks.
  if (hasAllReduce)
    candidates.insert(candidates.end(), {{Strategy::Serial, {1}, true},
                                         {Strategy::Pipelined, {1}, true},
                                         {Strategy::Pipelined, {1, 1}, true},
                                         {Strategy::Pipelined, {1, 2, 2, 1}, true}});
  // Where the GEMMs cannot be fused, all others compete for that place.
  if (forced && forced != Strategy::Fused)
    std::erase_if(candidates, [&](const Candidate &candidate) {
      return candidate.strategy != forced && candidate != Candidate();
    });
  return candidates;
}

} // namespace tpo
