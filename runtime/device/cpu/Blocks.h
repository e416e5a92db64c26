#pragma once

#include "plan/Extent.h"

namespace tpo::runtime::cpu {

/// Calls `visit(block)` for consecutive pieces of `range`, each of at most `size` elements.
template <typename Visit>
void forEachBlock(plan::Range range, int64_t size, const Visit &visit) {
  for (int64_t begin = range.begin; begin < range.end(); begin += size)
    visit(plan::Range{begin, std::min(size, range.end() - begin)});
}

} // namespace tpo::runtime::cpu
