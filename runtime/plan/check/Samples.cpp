#include "plan/check/Samples.h"

#include "plan/Window.h"

namespace tpo::plan::check {
namespace {

using Shards = std::vector<int64_t>;

/// Moves up to `rows` rows between two shards.
void move(int64_t &from, int64_t &to, int64_t rows, int64_t maxShardRows) {
  const int64_t moved = std::min({rows, from, maxShardRows - to});
  from -= moved;
  to += moved;
}

/// Each shard differs from its neighbours.
Shards tilted(Shards shards, int64_t maxShardRows) {
  const int64_t tp = std::ssize(shards);
  for (int64_t rank = 0; rank < tp / 2; ++rank)
    move(shards[rank], shards[tp - 1 - rank], 1 + (shards[rank] / (rank + 2)), maxShardRows);
  return shards;
}

/// Every other shard is as empty as the limit allows.
Shards gapped(Shards shards, int64_t maxShardRows) {
  for (size_t rank = 1; rank < shards.size(); rank += 2)
    move(shards[rank], shards[rank - 1], shards[rank], maxShardRows);
  return shards;
}

/// As few ranks as the limit allows own all the rows.
Shards packed(int64_t tokens, int tp, int64_t maxShardRows) {
  Shards shards(tp);
  for (int rank = tp - 1; rank >= 0; --rank)
    move(tokens, shards[rank], tokens, maxShardRows);
  return shards;
}

} // namespace

std::vector<Shards> sampleShards(int tp, int64_t fewestTokens, int64_t mostTokens,
                                 int64_t maxShardRows) {
  const int64_t oddTokens = std::min(((fewestTokens + mostTokens) / 2) | 1, mostTokens);
  std::vector<Shards> samples;
  for (const Shards &shards :
       {evenShards(mostTokens, tp), tilted(evenShards(oddTokens, tp), maxShardRows),
        evenShards(fewestTokens, tp), gapped(evenShards(oddTokens, tp), maxShardRows),
        packed(std::clamp(maxShardRows, fewestTokens, mostTokens), tp, maxShardRows)})
    if (std::ranges::find(samples, shards) == samples.end())
      samples.push_back(shards);
  return samples;
}

} // namespace tpo::plan::check
