#include "plan/memory/SummedParts.h"

#include <map>

namespace tpo::plan {

std::vector<SummedParts> summedPartsOn(const Plan &plan, int rank) {
  std::map<int, SummedParts> byHolders;
  for (int index = 0; index < std::ssize(plan.weights); ++index) {
    const Weight &weight = plan.weights[index];
    if (weight.gradient != Gradient::Summed)
      continue;
    const int64_t columns = weight.shape.columns.on(rank, plan.tp).count;
    Range floats;
    for (const Extent &part : weight.shape.parts) {
      floats = {floats.end(), part.on(rank, plan.tp).count * columns};
      const int holders = std::min(part.holders(plan.tp), weight.shape.columns.holders(plan.tp));
      if (holders == 1)
        continue;
      SummedParts &parts = byHolders.try_emplace(holders, SummedParts{holders}).first->second;
      parts.slices.push_back({index, floats});
      parts.floats += floats.count;
    }
  }
  std::vector<SummedParts> all;
  all.reserve(byHolders.size());
  for (auto &[holders, parts] : byHolders)
    all.push_back(std::move(parts));
  return all;
}

ArenaBytes gradientSumBytes(const Plan &plan) {
  // Long enough that a round's two barriers cost little beside its transfers.
  constexpr int64_t chunkBytes = int64_t{1} << 20;
  ArenaBytes bytes;
  for (const SummedParts &parts : summedPartsOn(plan, 0)) {
    const int64_t chunk = alignBuffer(std::min(parts.floats * byteSize(DType::F32), chunkBytes));
    bytes.scratch = std::max(bytes.scratch, chunk);
    bytes.shared = std::max(bytes.shared, (parts.holders - 1) * chunk);
  }
  return bytes;
}

} // namespace tpo::plan
