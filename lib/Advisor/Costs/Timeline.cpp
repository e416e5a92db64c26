#include "Timeline.h"

#include "plan/Plan.h"

#include "llvm/ADT/STLExtras.h"

#include <map>

namespace tpo::advisor {
namespace {

using SpanKind = TimelineSpan::Kind;

/// What sets the pace at that moment.
SpanKind busyWith(const LayerTimeline &steps, double micros) {
  for (const SpanKind kind : {SpanKind::Gemm, SpanKind::Rows})
    if (llvm::any_of(steps.spans, [&](const TimelineSpan &span) {
          return span.kind == kind && span.beginMicros <= micros && micros < span.endMicros;
        }))
      return kind;
  return SpanKind::Transfer;
}

} // namespace

void appendPass(LayerTimeline &timeline, const LayerTimeline &steps, const TimeBreakdown &time,
                bool isBackward) {
  const auto append = [&](SpanKind kind, const char *name, double micros) {
    if (micros > 0)
      timeline.spans.push_back(
          {kind, name, plan::computeLane, isBackward, timeline.micros, timeline.micros + micros});
    timeline.micros += micros;
  };
  append(SpanKind::Other, "recompute", time.recomputeMicros);
  if (!isBackward)
    append(SpanKind::Attention, "attention", time.attentionMicros);

  // From each moment at which a step starts or ends, to the same moment on the timeline.
  std::map<double, double> moments{{0, 0}};
  for (const TimelineSpan &span : steps.spans)
    moments[span.beginMicros] = moments[span.endMicros] = 0;
  std::map<SpanKind, double> simulated;
  for (const auto &[from, to] : llvm::zip(moments, llvm::drop_begin(moments)))
    simulated[busyWith(steps, from.first)] += to.first - from.first;

  const std::map<SpanKind, std::pair<const char *, double>> wanted{
      {SpanKind::Gemm, {"gemm", time.gemmMicros}},
      {SpanKind::Rows, {"row_kernels", time.rowMicros}},
      {SpanKind::Transfer, {"collective", time.tensorCommMicros}}};
  moments[0] = timeline.micros;
  for (auto [from, to] : llvm::zip(moments, llvm::drop_begin(moments))) {
    const SpanKind kind = busyWith(steps, from.first);
    to.second = from.second + ((to.first - from.first) * wanted.at(kind).second / simulated[kind]);
  }
  for (TimelineSpan span : steps.spans) {
    span.beginMicros = moments[span.beginMicros];
    span.endMicros = moments[span.endMicros];
    timeline.spans.push_back(std::move(span));
  }
  timeline.micros = moments.rbegin()->second;
  for (const auto &[kind, part] : wanted)
    if (!simulated.contains(kind))
      append(kind, part.first, part.second);

  if (isBackward)
    append(SpanKind::Attention, "attention_grad", time.attentionMicros);
  append(SpanKind::Other, "cp_comm", time.contextCommMicros);
  append(SpanKind::Other, "ep_comm", time.expertCommMicros);
  append(SpanKind::Other, "host", time.hostMicros);
}

} // namespace tpo::advisor
