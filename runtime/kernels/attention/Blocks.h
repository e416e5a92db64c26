// How attention and its gradient cut a batch into blocks, and which keys a query sees.
#pragma once

#include "device/cpu/Blocks.h"
#include "kernels/attention/Attention.h"
#include "plan/flow/Flow.h"

#include <cmath>
#include <limits>

namespace tpo::kernels {

constexpr int64_t queryBlockRows = 64;
constexpr int64_t keyBlockRows = 256;

/// Calls `visit(sequence, queries)` for each sequence that has queries in `block`, or for all.
template <typename Visit>
void forEachSequence(std::span<const int32_t> starts, std::optional<plan::Range> block,
                     const Visit &visit) {
  for (size_t index = 0; index + 1 < starts.size(); ++index) {
    const plan::Range sequence{starts[index], starts[index + 1] - starts[index]};
    if (const plan::Range queries = intersect(sequence, block.value_or(sequence));
        queries.count > 0)
      visit(sequence, queries);
  }
}

inline int64_t headsPerKey(const AttentionCall &call) {
  return call.query.columns / call.key.columns;
}

/// `rows` with `before` earlier and `after` later ones, cut to `within`.
inline plan::Range widen(plan::Range rows, int64_t before, int64_t after, plan::Range within) {
  const int64_t begin = std::clamp(rows.begin - before, within.begin, within.end());
  return {begin, std::clamp(rows.end() + after, begin, within.end()) - begin};
}

/// How many positions back a query may look.
inline int64_t reachOf(const AttentionCall &call) {
  constexpr int64_t longest = std::numeric_limits<int32_t>::max();
  return call.window == 0 ? longest : std::min(call.window - 1, longest);
}

/// Of `keys`, those that any of `queries` sees. Both are of one sequence.
inline plan::Range keysSeenBy(const AttentionCall &call, plan::Range queries, plan::Range keys) {
  return widen(queries, reachOf(call), call.isCausal ? 0 : reachOf(call), keys);
}

/// Of `queries`, those that see any of `keys`. Both are of one sequence.
inline plan::Range queriesSeeing(const AttentionCall &call, plan::Range keys, plan::Range queries) {
  return widen(keys, call.isCausal ? 0 : reachOf(call), reachOf(call), queries);
}

/// Of a query's scores for `keys`, which are of its own sequence: zeroes those that it does not
/// see, and returns the others.
inline std::span<float> mask(const AttentionCall &call, int64_t query, plan::Range keys,
                             float *scores) {
  const plan::Range seen = keysSeenBy(call, {query, 1}, keys);
  float *begin = scores + (seen.begin - keys.begin);
  float *end = begin + seen.count;
  std::fill(scores, begin, 0.0F);
  std::fill(end, scores + keys.count, 0.0F);
  return {begin, end};
}

} // namespace tpo::kernels
