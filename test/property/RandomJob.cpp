#include "property/RandomJob.h"

#include "plan/Window.h"
#include "property/Draw.h"
#include "property/RandomGraph.h"
#include "support/Error.h"

namespace tpo::property {
namespace {

std::string drawSchedule(const std::string &strategy, int64_t upTo, int64_t align,
                         bool isOneShot = false) {
  std::string blocks = "1";
  if (strategy == "pipelined" || ((strategy == "fused" || strategy == "direct") && !drawOneIn(3))) {
    blocks = concat(draw(1, 4));
    for (int64_t more = draw(1, 4); more > 0; --more)
      blocks += concat(", ", draw(1, 4));
  }
  return concat("#tpo.schedule<", strategy, ", up_to = ", upTo, ", blocks = [", blocks,
                "], align = ", align, isOneShot ? ", one_shot>" : ">");
}

/// Awkward shapes meet `fused` too, and fall back to another strategy.
std::string drawStrategy(Shapes shapes, const std::string &extra) {
  if (shapes == Shapes::Fusable && !drawOneIn(4))
    return drawFrom<std::string>({"fused", "direct"});
  return drawFrom<std::string>({"serial", "chunked", "pipelined", "fused", "direct", extra});
}

std::string drawSchedules(int64_t maxTokens, Shapes shapes) {
  std::string list;
  int64_t upTo = 0;
  for (int left = 3; upTo < maxTokens; --left) {
    upTo = left == 1 || drawOneIn(2) ? maxTokens : draw(upTo + 1, maxTokens);
    const auto strategy = drawStrategy(shapes, "pipelined");
    list += (list.empty() ? "" : ", ") +
            drawSchedule(strategy, upTo, drawFrom<int>({1, 1, 3, 16}), drawOneIn(2));
  }
  return "[" + list + "]";
}

void drawTraining(Job &job) {
  job.isTraining = true;
  job.recompute = drawFrom<std::string>({"none", "selective", "full"});
  job.regathers = job.recompute != "full" && drawOneIn(2);
}

Job logged(Job job) {
  RC_LOG() << "tp=" << job.tp << " cluster=" << job.cluster << " max-tokens=" << job.maxTokens
           << " strategy=" << job.strategy << " " << job.schedules
           << " sequence-parallel=" << job.isSequenceParallel << " train=" << job.isTraining
           << " recompute=" << job.recompute << " regather=" << job.regathers << "\n"
           << job.graph;
  return job;
}

Job drawJobOf(Shapes shapes, int64_t maxTokens) {
  Job job{.tp = static_cast<int>(draw(1, 8)), .maxTokens = maxTokens, .strategy = "auto"};
  job.graph = drawOneIn(shapes == Shapes::Real ? 2 : 3)
                  ? drawDecoder(job.tp, shapes, /*hasSideBranches=*/!drawOneIn(3))
                  : drawDag(job.tp, shapes);
  job.cluster = drawOneIn(shapes == Shapes::Awkward ? 2 : 8) ? "l40s" : "h100-sxm";
  if (drawOneIn(2))
    job.strategy = drawStrategy(shapes, "auto");
  else
    job.schedules = drawSchedules(job.maxTokens, shapes);
  if (drawOneIn(2))
    drawTraining(job);
  else
    job.isSequenceParallel = !drawOneIn(3);
  return logged(job);
}

} // namespace

Job drawJob(int64_t largestCapacity) {
  const Shapes shapes = drawOneIn(3) ? Shapes::Fusable : Shapes::Awkward;
  return drawJobOf(shapes, draw(1, drawOneIn(4) ? 16 : largestCapacity));
}

Job drawRealJob() { return drawJobOf(Shapes::Real, draw(512, 16384)); }

Job drawOverlappedJob() {
  return drawOverlappedJob(drawFrom<std::string>({"pipelined", "fused", "chunked", "direct"}));
}

Job drawOverlappedJob(const std::string &strategy) {
  Job job{.tp = static_cast<int>(draw(2, 8)), .cluster = "h100-sxm", .strategy = "auto"};
  job.graph = drawDecoder(job.tp, strategy == "fused" ? Shapes::Fusable : Shapes::Awkward);
  job.maxTokens = job.tp * draw(20, 30);
  job.schedules = "[" + drawSchedule(strategy, job.maxTokens, 1) + "]";
  return logged(job);
}

Job drawOverlappedTrainingJob() {
  Job job = drawOverlappedJob();
  drawTraining(job);
  return logged(job);
}

plan::Plan compileOrDiscard(const Job &job) {
  try {
    return compile(job);
  } catch (const Error &error) {
    // The refusals that a random graph can earn: two of its results are the same computation, a
    // tied weight is trained in two layouts, or all is frozen.
    for (const char *refusal : {"are the same value", "is used as both", "nothing to train"})
      RC_PRE(std::string_view(error.what()).find(refusal) == std::string_view::npos);
    throw;
  }
}

harness::Batch drawBatch(const plan::Plan &plan) {
  const int64_t tokens = drawOneIn(4) ? plan.maxTokens : draw(0, plan.maxTokens);
  const harness::Batch batch{drawSplit(tokens, draw(1, 6)), drawOneIn(3)
                                                                ? plan::evenShards(tokens, plan.tp)
                                                                : drawSplit(tokens, plan.tp)};
  RC_LOG() << "lengths " << rc::toString(batch.lengths) << ", shards "
           << rc::toString(batch.shardRows) << "\n";
  return batch;
}

} // namespace tpo::property
