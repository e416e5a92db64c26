// How attention and its gradient cut a batch into blocks, and which keys a query sees.
#pragma once

#include "device/cpu/Blocks.h"
#include "kernels/attention/Attention.h"

#include <cmath>

namespace tpo::kernels {

constexpr int64_t queryBlockRows = 64;
constexpr int64_t keyBlockRows = 256;

template <typename Visit>
void forEachSequence(std::span<const int32_t> starts, const Visit &visit) {
  for (size_t index = 0; index + 1 < starts.size(); ++index)
    visit(plan::Range{starts[index], starts[index + 1] - starts[index]});
}

inline int64_t headsPerKey(const AttentionCall &call) {
  return call.query.columns / call.key.columns;
}

inline float scoreScale(const AttentionCall &call) {
  return 1.0F / std::sqrt(static_cast<float>(call.headDim));
}

inline int64_t firstVisibleKey(const AttentionCall &call, int64_t query, int64_t earliest) {
  return call.window == 0 ? earliest : std::max(earliest, query - call.window + 1);
}

/// Of a query's scores for `keys`, which are of its own sequence: zeroes those that it does not
/// see, and returns the others.
inline std::span<float> mask(const AttentionCall &call, int64_t query, plan::Range keys,
                             float *scores) {
  const auto scoreOf = [&](int64_t key) {
    return scores + std::clamp<int64_t>(key - keys.begin, 0, keys.count);
  };
  float *begin = scoreOf(firstVisibleKey(call, query, keys.begin));
  float *end = scoreOf(query + 1);
  std::fill(scores, begin, 0.0F);
  std::fill(end, scores + keys.count, 0.0F);
  return {begin, end};
}

} // namespace tpo::kernels
