#include "CallTimes.h"

#include "plan/Plan.h"
#include "plan/Window.h"
#include "tpo/Simulator/Simulator.h"

namespace tpo::advisor {
namespace {

TimelineSpan::Kind kindOf(const plan::Operation &operation) {
  if (traitsOf(operation).kind == plan::KernelClass::Gemm)
    return TimelineSpan::Kind::Gemm;
  if (plan::isAnyOf<plan::Send, plan::Collective>(operation))
    return TimelineSpan::Kind::Transfer;
  return plan::isAnyOf<plan::Signal, plan::Wait>(operation) ? TimelineSpan::Kind::Sync
                                                            : TimelineSpan::Kind::Rows;
}

/// The simulator starts a row kernel's span while it still waits for a GEMM to free the SMs.
void trimWaits(llvm::MutableArrayRef<TimelineSpan> spans) {
  for (TimelineSpan &rows : spans)
    for (const TimelineSpan &gemm : spans)
      if (rows.kind == TimelineSpan::Kind::Rows && gemm.kind == TimelineSpan::Kind::Gemm &&
          gemm.endMicros < rows.endMicros)
        rows.beginMicros = std::max(rows.beginMicros, gemm.endMicros);
}

} // namespace

void traceCalls(const Cluster &cluster, const plan::Plan &plan, llvm::ArrayRef<plan::Call> calls,
                int64_t tokens, bool isBackward, LayerTimeline &timeline) {
  const std::vector<int64_t> shards = plan::evenShards(tokens, plan.tp);
  for (const plan::Call &call : calls) {
    const double start = timeline.micros;
    const size_t earlier = timeline.spans.size();
    for (const StepSpan &span :
         traceFunction(cluster, plan, plan.functions[call.function], shards)) {
      timeline.micros = std::max(timeline.micros, start + span.endMicros);
      if (span.rank == 0)
        timeline.spans.push_back({kindOf(span.step->operation),
                                  plan::kindName(span.step->operation), span.step->lane, isBackward,
                                  start + span.beginMicros, start + span.endMicros});
    }
    trimWaits(llvm::MutableArrayRef(timeline.spans).drop_front(earlier));
  }
}

KernelTimes timeCalls(const Cluster &cluster, const plan::Plan &plan,
                      llvm::ArrayRef<plan::Call> calls, int64_t tokens) {
  LayerTimeline timeline;
  traceCalls(cluster, plan, calls, tokens, /*isBackward=*/false, timeline);
  KernelTimes times;
  for (const TimelineSpan &span : timeline.spans)
    if (span.kind == TimelineSpan::Kind::Gemm || span.kind == TimelineSpan::Kind::Rows)
      (span.kind == TimelineSpan::Kind::Gemm ? times.gemmMicros : times.rowMicros) +=
          span.endMicros - span.beginMicros;
  times.commMicros = plan.tp == 1 ? 0 : timeline.micros - times.gemmMicros - times.rowMicros;
  for (const plan::Call &call : calls)
    times.hostMicros += simulateFunction(cluster, plan, plan.functions[call.function],
                                         plan::evenShards(tokens, plan.tp))
                            .hostMicros;
  return times;
}

} // namespace tpo::advisor
