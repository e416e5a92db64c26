#include "plan/fusion/FusedTiles.h"

#include <gmock/gmock.h>

namespace tpo::plan {
namespace {

using testing::ElementsAre;

std::vector<Range> tilesOf(const std::vector<Range> &rows, bool hasInKernelWaits) {
  std::vector<Range> tiles;
  for (size_t index = 0; index < rows.size(); ++index) {
    const Range range = rowTilesOf(rows, index, hasInKernelWaits, 10);
    tiles.push_back(range.count == 0 ? Range{} : range);
  }
  return tiles;
}

TEST(FusedSegments, AStraddlingTileWaitsForItsLastMember) {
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

TEST(FusedTiles, OfWidthsThatNearlyTieTheOneWhoseWavesFitTheMembersWins) {
  // Eight members of two rows of tiles: 48 tiles each on 64 pairs, or exactly a wave each.
  const std::vector<int64_t> across = {24, 32};
  const std::vector<int64_t> members(8, 2);
  for (const bool hasInKernelWaits : {true, false}) {
    EXPECT_EQ(chooseTileWidth(std::vector{100.0, 102.0}, across, members, 65, hasInKernelWaits),
              1U);
    EXPECT_EQ(chooseTileWidth(std::vector{100.0, 104.0}, across, members, 65, hasInKernelWaits),
              0U);
  }
}

TEST(FusedTiles, ASmallStageTakesNarrowTilesAndAnEmptyOneStillHasOne) {
  EXPECT_EQ(tilesOfStage(1024, 5120, 65).count(), 4 * 20);
  EXPECT_EQ(tilesOfStage(257, 1280, 65).count(), 2 * 10);
  EXPECT_EQ(tilesOfStage(257, 1280, 65, /*isTail=*/true).count(), 2 * 20);
  EXPECT_EQ(tilesOfStage(1024, 1280, 65, /*isTail=*/true).count(), 4 * 10);
  EXPECT_EQ(tilesOfStage(0, 5120, 65).count(), 1);
}

} // namespace
} // namespace tpo::plan
