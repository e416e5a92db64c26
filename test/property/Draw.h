// Random choices inside a RapidCheck property. Each one shrinks toward its first alternative.
#pragma once

#include <rapidcheck.h>

namespace tpo::property {

/// From `least` to `most`, both included.
inline int64_t draw(int64_t least, int64_t most) {
  return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange(least, most + 1));
}

inline bool drawOneIn(int64_t chances) { return draw(1, chances) == chances; }

template <typename T>
T drawFrom(const std::vector<T> &alternatives) {
  return alternatives[draw(0, std::ssize(alternatives) - 1)];
}

/// `total` cut into `count` numbers, of which many are 0 and some are far above the mean.
inline std::vector<int64_t> drawSplit(int64_t total, int64_t count) {
  std::vector<int64_t> shares(count);
  for (int64_t turn = 0; turn < count; ++turn) {
    const int64_t share = turn + 1 == count ? total : draw(0, total);
    shares[draw(0, count - 1)] += share;
    total -= share;
  }
  return shares;
}

} // namespace tpo::property
