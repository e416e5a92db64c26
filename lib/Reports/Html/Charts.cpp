#include "Charts.h"

#include "Drawing.h"
#include "support/Error.h"
#include "tpo/Reports/AdviceReport.h"
#include "tpo/Reports/Output.h"

#include <cmath>

namespace tpo::html {
namespace {

using namespace advisor;

constexpr double pageWidth = 960;
constexpr double halfWidth = 470;

struct SpanStyle {
  TimelineSpan::Kind kind;
  const char *style;
  const char *label;
  int row;
};

/// Signals and waits do no work, so they are left to the Chrome trace.
constexpr auto spanStyles = std::to_array<SpanStyle>({
    {TimelineSpan::Kind::Gemm, "gemm", "GEMMs", 0},
    {TimelineSpan::Kind::Attention, "attention", "attention", 0},
    {TimelineSpan::Kind::Rows, "rows", "norms, sums and activations", 1},
    {TimelineSpan::Kind::Transfer, "transfer", "TP transfers", 2},
    {TimelineSpan::Kind::Other, "limit", "recompute, other transfers, the host", 0},
});

Markup drawTimeline(const LayerTimeline &timeline, const Scale &time, double top) {
  constexpr double rowPitch = 16;
  constexpr double thinnest = 0.4;
  Markup shapes;
  for (const TimelineSpan &span : timeline.spans) {
    const auto *style = std::ranges::find(spanStyles, span.kind, &SpanStyle::kind);
    if (style == spanStyles.end() || span.endMicros <= span.beginMicros)
      continue;
    const double left = time(span.beginMicros);
    shapes += box({left, top + (style->row * rowPitch)},
                  {std::max(time(span.endMicros) - left - thinnest, thinnest), rowPitch - 2},
                  style->style,
                  concat(span.isBackward ? "backward " : "", span.name, ": ",
                         formatTime(span.endMicros - span.beginMicros)));
  }
  const auto backward = std::ranges::find(timeline.spans, true, &TimelineSpan::isBackward);
  if (backward != timeline.spans.end()) {
    const double x = time(backward->beginMicros);
    shapes += line({{x, top - 12}, {x, top + (3 * rowPitch)}}, "marker");
    shapes += text({x + 4, top - 7}, "small", "backward");
  }
  return shapes;
}

} // namespace

Markup timelineChart(llvm::ArrayRef<LayerTimeline> timelines) {
  constexpr double pitch = 72;
  constexpr double top = 18;
  const double bottom = top + (pitch * static_cast<double>(timelines.size())) - 14;
  const Scale time{0, std::ranges::max(timelines, {}, &LayerTimeline::micros).micros, 140,
                   pageWidth - 20};
  const bool isInMillis = time.most >= 1e4;
  Markup shapes;
  for (const double tick : time.ticks(8))
    shapes += line({{time(tick), 0}, {time(tick), bottom}}, "grid") +
              text({time(tick), bottom + 12}, "small middle",
                   isInMillis ? concat(tick / 1e3, " ms") : concat(tick, " us"));
  double y = top;
  for (const LayerTimeline &timeline : timelines) {
    shapes += text({0, y + 12}, "strong",
                   timeline.overlap == Overlap::Off ? "no overlap" : toString(timeline.overlap));
    shapes += text({0, y + 31}, "small",
                   formatLongTime(timeline.micros) +
                       (&timeline == &timelines.front()
                            ? ""
                            : ", " + formatGain((timelines.front().micros / timeline.micros) - 1)));
    shapes += drawTimeline(timeline, time, y);
    y += pitch;
  }
  Markup legend;
  for (const SpanStyle &style : spanStyles)
    legend += legendEntry(style.style, style.label);
  return element("p", {}, legend) +
         drawing({pageWidth, bottom + 24}, "Timeline of one layer", shapes);
}

Markup gainChart(llvm::ArrayRef<SweepPoint> points, llvm::ArrayRef<Overlap> methods,
                 int64_t jobTokens) {
  struct Series {
    std::string style;
    std::string label;
    std::vector<double> gains;
  };
  std::vector<Series> series = {{"limit", "if TP transfers were free"}};
  for (const SweepPoint &point : points)
    series.front().gains.push_back(point.gainLimit);
  for (const auto &[index, method] : llvm::enumerate(overlapMethods)) {
    if (!llvm::is_contained(methods, method))
      continue;
    series.push_back({toString(method), toString(method)});
    for (const SweepPoint &point : points)
      series.back().gains.push_back(point.gains[index]);
  }

  constexpr double bottom = 215;
  const auto logOf = [](int64_t tokens) { return std::log2(static_cast<double>(tokens)); };
  const Scale x{logOf(points.front().tokens), logOf(points.back().tokens), 70, pageWidth - 30};
  Scale y{0, 0.01, bottom, 20};
  for (const Series &each : series) {
    y.least = std::min(y.least, 1.1 * *llvm::min_element(each.gains));
    y.most = std::max(y.most, 1.1 * *llvm::max_element(each.gains));
  }

  Markup shapes = text({pageWidth / 2, bottom + 34}, "small middle", "tokens in a micro-batch");
  for (const double tick : y.ticks(9))
    shapes += line({{x.firstPixel, y(tick)}, {x.lastPixel, y(tick)}}, tick == 0 ? "axis" : "grid") +
              text({x.firstPixel - 10, y(tick)}, "small end", formatGain(tick));
  for (const SweepPoint &point : points)
    if (llvm::isPowerOf2_64(point.tokens))
      shapes +=
          text({x(logOf(point.tokens)), bottom + 15}, "small middle", formatCount(point.tokens));
  const double own = x(logOf(jobTokens));
  shapes += line({{own, 16}, {own, bottom}}, "marker") + text({own, 8}, "small middle", "this job");

  Markup legend;
  for (const Series &each : series) {
    std::vector<Point> curve;
    Markup dots;
    for (const auto &[point, gain] : llvm::zip_equal(points, each.gains)) {
      curve.push_back({x(logOf(point.tokens)), y(gain)});
      dots +=
          dot(curve.back(), each.style,
              concat(each.label, " at ", formatCount(point.tokens), " tokens: ", formatGain(gain)));
    }
    shapes += line(curve, "curve " + each.style) + dots;
    legend += legendEntry(each.style, each.label);
  }
  return element("p", {}, legend) +
         drawing({pageWidth, bottom + 44}, "Gain against tokens", shapes);
}

Markup partsChart(const std::string &label, std::vector<Part> parts, std::string (*format)(double),
                  std::optional<double> limit) {
  constexpr double pitch = 22;
  parts = ranked(std::move(parts));
  double total = 0;
  for (const Part &part : parts)
    total += part.value;
  parts.insert(parts.begin(), {"total", "in all", total});

  const Scale x{0, std::max(total, limit.value_or(0)), 205, halfWidth - 88};
  Markup shapes;
  double y = 28;
  // Each part starts where the one above it ends, so that together they fill the first bar.
  double start = 0;
  for (const Part &part : parts) {
    const bool isTotal = &part == &parts.front();
    shapes += text({x.firstPixel - 8, y}, isTotal ? "strong end" : "end", part.label);
    shapes += box({x(start), y - 8}, {std::max(x(part.value) - x(0), 1.0), 16},
                  isTotal ? "limit" : "gemm", formatShare(part.value / total));
    shapes += text({halfWidth, y}, isTotal ? "strong end" : "end", format(part.value));
    start += isTotal ? 0 : part.value;
    y += pitch;
  }
  if (limit)
    shapes += line({{x(*limit), 14}, {x(*limit), y - 10}}, "marker") +
              text({x(*limit), 7}, "small middle", "GPU: " + format(*limit));
  return drawing({halfWidth, y}, label, shapes);
}

} // namespace tpo::html
