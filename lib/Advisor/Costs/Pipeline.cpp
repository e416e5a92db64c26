#include "Pipeline.h"

#include <algorithm>
#include <cassert>

namespace tpo::advisor {
namespace {

constexpr double notYet = -1;

class Player {
public:
  Player(const Pipeline &pipeline, int64_t microBatches)
      : pipeline(pipeline), microBatches(microBatches), chunkCount(std::ssize(pipeline.chunks)),
        schedule(pipeline.schedule), stages(schedule.stages),
        arrivals(microBatches * ((2 * chunkCount) + 1), notYet) {
    for (int64_t microBatch = 0; microBatch < microBatches; ++microBatch)
      arrivalAt(microBatch, 0) = 0;
  }

  double play() && {
    for (bool advanced = true; advanced;) {
      advanced = false;
      for (int64_t stage = 0; stage < schedule.stages; ++stage)
        while (runNext(stage))
          advanced = true;
    }
    assert(stages.front().backwards == microBatches * schedule.chunksPerStage &&
           "the schedule is stuck");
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
    const int64_t total = microBatches * schedule.chunksPerStage;
    if (stage.backwards == total)
      return false;
    const bool isForward = stage.forwards < total && stage.forwards - stage.backwards <=
                                                         schedule.warmUpOf(index, microBatches);
    // A group of micro-batches passes chunk after chunk. The last group may be smaller.
    int64_t &turn = isForward ? stage.forwards : stage.backwards;
    const int64_t first = turn / (schedule.group * schedule.chunksPerStage) * schedule.group;
    const int64_t size = std::min(schedule.group, microBatches - first);
    const int64_t place = turn - (first * schedule.chunksPerStage);
    const int64_t microBatch = first + (place % size);
    const int64_t lap = isForward ? place / size : schedule.chunksPerStage - 1 - (place / size);
    const int64_t chunk = (lap * schedule.stages) + index;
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
  const Schedule &schedule;
  std::vector<Stage> stages;
  std::vector<double> arrivals;
};

} // namespace

int64_t Schedule::warmUpOf(int64_t stage, int64_t microBatches) const {
  const int64_t after = stages - 1 - stage;
  return std::min(microBatches * chunksPerStage,
                  chunksPerStage == 1
                      ? after
                      : (2 * after) + ((chunksPerStage - 1) * group) + (pairsPasses ? 1 : 0));
}

double Pipeline::micros(int64_t microBatches) const {
  // After the warm-up, each group takes as long as the one before, so two more groups show the
  // pace.
  const int64_t group = schedule.group;
  const int64_t settled = (3 * group) + (microBatches % group);
  if (microBatches <= settled + group)
    return Player(*this, microBatches).play();
  const double early = Player(*this, settled).play();
  const double round = Player(*this, settled + group).play() - early;
  const int64_t laterRounds = (microBatches - settled) / group;
  return early + (round * laterRounds);
}

} // namespace tpo::advisor
