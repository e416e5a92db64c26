#include "tpo/Reports/Trace.h"

#include "plan/flow/Flow.h"
#include "plan/json/ChromeTrace.h"
#include "support/Error.h"

#include <numeric>

namespace tpo {

std::string chromeTrace(const Cluster &cluster, const plan::Plan &plan,
                        std::span<const int64_t> shardRows,
                        std::span<const int32_t> sequenceStarts) {
  const int64_t tokens = std::reduce(shardRows.begin(), shardRows.end());
  const plan::Plan &program = programFor(plan, tokens);
  const std::vector<int64_t> even = plan::evenShards(tokens, plan.tp);
  if (program.isFlowing)
    shardRows = even;
  std::vector<plan::TraceTrack> ranks(plan.tp);
  for (int rank = 0; rank < plan.tp; ++rank)
    ranks[rank].name = concat("rank ", rank, " (simulated)");
  double endMicros = 0;
  for (const plan::Function &function : program.functions) {
    const double startMicros = endMicros;
    for (const StepSpan &span :
         traceFunction(cluster, program, function, shardRows, sequenceStarts)) {
      ranks[span.rank].spans.push_back({plan::kindName(span.step->operation), function.name,
                                        span.step->lane, startMicros + span.beginMicros,
                                        startMicros + span.endMicros, span.step->rows.block});
      endMicros = std::max(endMicros, startMicros + span.endMicros);
    }
  }
  // Where all ranks behave alike, the simulator plays only the first.
  if (std::erase_if(ranks, [](const plan::TraceTrack &rank) { return rank.spans.empty(); }) > 0 &&
      ranks.size() == 1)
    ranks.front().name = "every rank (simulated)";
  return plan::writeChromeTrace(ranks);
}

std::vector<advisor::LayerTimeline> compareTimelines(advisor::Estimator &estimator) {
  std::vector<advisor::LayerTimeline> timelines;
  advisor::Recipe recipe = estimator.job.recipe;
  recipe.overlap = advisor::Overlap::Off;
  timelines.push_back(estimator.timeline(recipe));
  for (const advisor::Overlap method : advisor::overlapMethods) {
    recipe.overlap = method;
    if (whyNoOverlap(estimator.job, recipe, method).empty())
      timelines.push_back(estimator.timeline(recipe));
  }
  return timelines;
}

std::string chromeTrace(advisor::Estimator &estimator) {
  const std::string caveat = findTpoCaveat(estimator.job, estimator.job.recipe);
  std::vector<plan::TraceTrack> tracks;
  for (const advisor::LayerTimeline &timeline : compareTimelines(estimator)) {
    plan::TraceTrack &track = tracks.emplace_back();
    track.name = concat("overlap ", toString(timeline.overlap), ": ",
                        timeline.isStandIn ? "a dense stand-in for " : "", "one layer of ",
                        estimator.job.model.name, " (simulated)");
    if (timeline.overlap == advisor::Overlap::Tpo && !caveat.empty())
      track.name += "; " + caveat;
    for (const advisor::TimelineSpan &span : timeline.spans)
      track.spans.push_back({span.name, span.isBackward ? "backward" : "forward", span.lane,
                             span.beginMicros, span.endMicros});
  }
  return plan::writeChromeTrace(tracks);
}

} // namespace tpo
