#include "cuda/fused/Segments.h"

#include <gmock/gmock.h>

namespace tpo::runtime::cuda::fused {
namespace {

using plan::Range;
using testing::ElementsAre;

std::vector<Range> tilesOf(const std::vector<Range> &rows, bool isGated) {
  uint32_t counter = 0;
  std::vector<GemmPart> parts;
  parts.reserve(rows.size());
  for (const Range range : rows)
    parts.push_back({range, {isGated && !parts.empty() ? &counter : nullptr}});
  std::vector<Range> tiles;
  for (size_t index = 0; index < parts.size(); ++index) {
    const Range range = rowTilesOf(parts, index, 10);
    tiles.push_back(range.count == 0 ? Range{} : range);
  }
  return tiles;
}

TEST(FusedSegments, AStraddlingTileWaitsForItsLastGate) {
  EXPECT_THAT(tilesOf({{15, 20}, {0, 15}, {35, 7}}, true),
              ElementsAre(Range{2, 1}, Range{0, 2}, Range{3, 2}));
}

TEST(FusedSegments, AStraddlingTileIsDoneForItsFirstAnnouncement) {
  EXPECT_THAT(tilesOf({{15, 20}, {0, 15}, {35, 7}}, false),
              ElementsAre(Range{1, 3}, Range{0, 1}, Range{4, 1}));
}

TEST(FusedSegments, EmptyAndTinyPartsShareOneTile) {
  EXPECT_THAT(tilesOf({{0, 3}, {3, 4}, {7, 0}}, true), ElementsAre(Range{}, Range{0, 1}, Range{}));
  EXPECT_THAT(tilesOf({{0, 0}, {0, 3}, {3, 4}}, false), ElementsAre(Range{}, Range{0, 1}, Range{}));
}

} // namespace
} // namespace tpo::runtime::cuda::fused
