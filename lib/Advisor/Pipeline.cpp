#include "Pipeline.h"

#include <algorithm>
#include <cassert>

namespace tpo::advisor {
namespace {

constexpr double notYet = -1;

/// Forwards that a stage runs before it starts to alternate.
int64_t warmUpOf(int64_t stages, int64_t chunksPerStage, int64_t stage, int64_t microBatches) {
  const int64_t after = stages - 1 - stage;
  return std::min(microBatches * chunksPerStage,
                  chunksPerStage == 1 ? after : (2 * after) + ((chunksPerStage - 1) * stages));
}

class Player {
public:
  Player(const Pipeline &pipeline, int64_t microBatches)
      : pipeline(pipeline), microBatches(microBatches), chunkCount(std::ssize(pipeline.chunks)),
        chunksPerStage(chunkCount / pipeline.stages), stages(pipeline.stages),
        arrivals(microBatches * ((2 * chunkCount) + 1), notYet) {
    for (int64_t microBatch = 0; microBatch < microBatches; ++microBatch)
      arrivalAt(microBatch, 0) = 0;
  }

  double play() && {
    for (bool advanced = true; advanced;) {
      advanced = false;
      for (int64_t stage = 0; stage < pipeline.stages; ++stage)
        while (runNext(stage))
          advanced = true;
    }
    assert(stages.front().backwards == microBatches * chunksPerStage && "the schedule is stuck");
    return stages.front().freeAt;
  }

private:
  struct Stage {
    int64_t forwards = 0;
    int64_t backwards = 0;
    double freeAt = 0;
  };

  /// A micro-batch's `position` counts its forwards through all chunks, and then its backwards.
  double &arrivalAt(int64_t microBatch, int64_t position) {
    return arrivals[(microBatch * ((2 * chunkCount) + 1)) + position];
  }

  bool runNext(int64_t index) {
    Stage &stage = stages[index];
    const int64_t total = microBatches * chunksPerStage;
    if (stage.backwards == total)
      return false;
    const bool isForward = stage.forwards < total &&
                           stage.forwards - stage.backwards <=
                               warmUpOf(pipeline.stages, chunksPerStage, index, microBatches);
    // Micro-batches go in rounds of one for each stage, and a round passes chunk after chunk.
    int64_t &turn = isForward ? stage.forwards : stage.backwards;
    const int64_t microBatch = (turn / chunkCount * pipeline.stages) + (turn % pipeline.stages);
    const int64_t lap = turn % chunkCount / pipeline.stages;
    const int64_t chunk = ((isForward ? lap : chunksPerStage - 1 - lap) * pipeline.stages) + index;
    const int64_t position = isForward ? chunk : (2 * chunkCount) - 1 - chunk;
    const double arrival = arrivalAt(microBatch, position);
    if (arrival == notYet)
      return false;

    const ChunkMicros &micros = pipeline.chunks[chunk];
    const double end =
        std::max(stage.freeAt, arrival) + (isForward ? micros.forward : micros.backward);
    const bool sends = chunk != (isForward ? chunkCount - 1 : 0);
    const double sent = end + (sends ? pipeline.sendMicros : 0);
    arrivalAt(microBatch, position + 1) = sent;
    stage.freeAt = pipeline.overlapsSends ? end : sent;
    ++turn;
    return true;
  }

  const Pipeline &pipeline;
  int64_t microBatches;
  int64_t chunkCount;
  int64_t chunksPerStage;
  std::vector<Stage> stages;
  std::vector<double> arrivals;
};

} // namespace

double Pipeline::micros(int64_t microBatches) const {
  // After the warm-up, each round takes as long as the one before, so two more rounds show the
  // pace.
  const int64_t settled = (3 * stages) + (microBatches % stages);
  if (microBatches <= settled + stages)
    return Player(*this, microBatches).play();
  const double early = Player(*this, settled).play();
  const double round = Player(*this, settled + stages).play() - early;
  const int64_t laterRounds = (microBatches - settled) / stages;
  return early + (round * laterRounds);
}

int64_t chunksInFlight(int64_t stages, int64_t chunksPerStage, int64_t stage,
                       int64_t microBatches) {
  return std::min(microBatches * chunksPerStage,
                  warmUpOf(stages, chunksPerStage, stage, microBatches) + 1);
}

} // namespace tpo::advisor
