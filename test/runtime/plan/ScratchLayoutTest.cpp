#include "plan/memory/ScratchLayout.h"

#include <gtest/gtest.h>

namespace tpo::plan {
namespace {

constexpr int64_t layoutRowBytes = 256;
constexpr int64_t layoutCapacity = 64;
constexpr int64_t layoutBlockBytes = layoutRowBytes * layoutCapacity;

/// A temporary, and above it two buffers, whose memory a third of twice the width shares.
Plan makeLayoutPlan() {
  const auto rowsOf = [](int64_t bytes) { return Shape{RowSpace::Tokens, {{.size = bytes / 2}}}; };
  const Shape narrow = rowsOf(layoutRowBytes);
  Plan plan{.maxTokens = layoutCapacity, .maxShardRows = layoutCapacity};
  plan.tensors.push_back({.shape = narrow});
  const Variant small{.maxTokens = 8, .buffers = {{narrow, Arena::Scratch, layoutBlockBytes}}};
  const Variant large{.maxTokens = layoutCapacity,
                      .buffers = {{narrow, Arena::Scratch, layoutBlockBytes},
                                  {narrow, Arena::Scratch, 2 * layoutBlockBytes},
                                  {rowsOf(2 * layoutRowBytes), Arena::Scratch, layoutBlockBytes},
                                  {narrow, Arena::Shared, 9 * layoutBlockBytes}}};
  plan.functions.push_back({.variants = {small, large}});
  return plan;
}

TEST(ScratchLayout, ShrinksWithTheBatchAndKeepsBuffersApart) {
  const Plan plan = makeLayoutPlan();
  ScratchLayout layout(plan);
  for (const int64_t tokens : {layoutCapacity, int64_t{9}, int64_t{33}}) {
    const int64_t bytes = tokens * layoutRowBytes;
    EXPECT_EQ(layout.packFor(tokens), 3 * bytes);
    for (const int64_t block : {0, 1, 2})
      EXPECT_EQ(layout.placeOf(block * layoutBlockBytes), block * bytes);
  }
}

TEST(ScratchLayout, LeavesOutTheVariantsOfLargerBatches) {
  const Plan plan = makeLayoutPlan();
  ScratchLayout layout(plan);
  EXPECT_EQ(layout.packFor(8), 16 * layoutRowBytes);
  EXPECT_EQ(layout.packFor(0), 0);
}

} // namespace
} // namespace tpo::plan
