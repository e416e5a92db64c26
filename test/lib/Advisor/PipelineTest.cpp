#include "Advisor/Costs/Pipeline.h"

#include <gtest/gtest.h>

namespace tpo::advisor {
namespace {

Pipeline even(int64_t stages, int64_t chunksPerStage) {
  return {{stages, chunksPerStage}, std::vector<ChunkMicros>(stages * chunksPerStage, {1, 2})};
}

// The closed forms are those of arXiv:2104.04473.
TEST(PipelineTest, TheBubbleOfEvenStagesIsOneChunkForEachOtherStage) {
  for (const int64_t stages : {2, 3, 8})
    for (const int64_t chunks : {1, 2, 5})
      for (const int64_t rounds : {1, 2, 4, 5, 100})
        EXPECT_DOUBLE_EQ(even(stages, chunks).micros(rounds * stages),
                         3.0 * ((rounds * stages * chunks) + stages - 1))
            << stages << " stages, " << chunks << " chunks, " << rounds << " rounds";
}

TEST(PipelineTest, WithoutInterleavingAnyCountOfMicroBatchesRuns) {
  for (const int64_t count : {1, 3, 18, 1001})
    EXPECT_DOUBLE_EQ(even(4, 1).micros(count), 3.0 * (count + 3));
}

TEST(PipelineTest, TheSlowestStageSetsThePace) {
  Pipeline pipeline = even(4, 1);
  pipeline.chunks.back() = {2, 4};
  EXPECT_DOUBLE_EQ(pipeline.micros(1000), (1000 * 6) + (3 * 3));
}

TEST(PipelineTest, OneMicroBatchPaysForEverySend) {
  Pipeline pipeline = even(4, 1);
  pipeline.sendMicros = 0.25;
  EXPECT_DOUBLE_EQ(pipeline.micros(1), (4 * 3) + (6 * 0.25));
}

TEST(PipelineTest, InterleavingHidesSendsOnlyIfTheyOverlap) {
  Pipeline pipeline = even(4, 2);
  pipeline.sendMicros = 0.25;
  const double busy = 400 * 2 * 3;
  EXPECT_LT(pipeline.micros(400), 1.02 * busy);
  pipeline.overlapsSends = false;
  EXPECT_GT(pipeline.micros(400), busy + (400 * 4 * 0.25));
}

TEST(PipelineTest, LargerGroupsKeepTheBubbleAndHoldMoreActivations) {
  Pipeline pipeline = even(4, 3);
  pipeline.schedule.group = 6;
  for (const int64_t count : {6, 10, 11, 64, 600})
    EXPECT_DOUBLE_EQ(pipeline.micros(count), 3.0 * ((count * 3) + 3)) << count;
  EXPECT_EQ(pipeline.schedule.chunksInFlight(0, 64), (2 * 3) + (2 * 6) + 1);
}

TEST(PipelineTest, TheFirstStageHoldsTheMostActivations) {
  EXPECT_EQ((Schedule{8, 1}.chunksInFlight(0, 64)), 8);
  EXPECT_EQ((Schedule{8, 1}.chunksInFlight(7, 64)), 1);
  EXPECT_EQ((Schedule{8, 1}.chunksInFlight(0, 3)), 3);
  // 1 + (p - 1) / (p * v) times as much with interleaving, as in arXiv:2205.05198.
  EXPECT_EQ((Schedule{8, 3}.chunksInFlight(0, 64)), (8 * 3) + 7);
}

} // namespace
} // namespace tpo::advisor
