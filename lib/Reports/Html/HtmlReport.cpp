#include "tpo/Reports/HtmlReport.h"

#include "Charts.h"
#include "Reports/JobSummary.h"
#include "support/Error.h"
#include "tpo/Reports/Output.h"
#include "tpo/Reports/Trace.h"

#include "llvm/ADT/StringExtras.h"

namespace tpo::html {
namespace {

using namespace advisor;

// The hues are Okabe and Ito's, which stay apart for readers who are colour-blind.
constexpr llvm::StringLiteral style = R"(
:root { color-scheme: light dark; --ink: #1c2128; --dim: #59636e; --grid: #e1e4e8; --paper: #fff; }
@media (prefers-color-scheme: dark) {
  :root { --ink: #e6edf3; --dim: #9aa4af; --grid: #30363d; --paper: #0d1117; }
}
body { max-width: 960px; margin: 24px auto; padding: 0 20px; color: var(--ink);
       background: var(--paper); font: 15px/1.45 system-ui, sans-serif; overflow-wrap: anywhere; }
h1 { font-size: 24px; margin: 0; }
h2 { font-size: 17px; margin: 24px 0 2px; }
p { margin: 4px 0; }
ul { padding-left: 20px; }
pre { overflow-x: auto; font-size: 13px; }
details { margin-top: 20px; }
.note { color: var(--dim); font-size: 13px; }
.pair { display: grid; grid-template-columns: repeat(auto-fit, minmax(320px, 1fr)); gap: 0 32px; }
.key { margin-right: 18px; font-size: 13px; display: inline-block; }
.key i { display: inline-block; width: 11px; height: 11px; margin-right: 5px; background: var(--hue); }
svg { display: block; width: 100%; }
text { fill: var(--ink); font-size: 12px; dominant-baseline: central; }
.small { fill: var(--dim); }
.strong { font-weight: 600; font-size: 13px; }
.middle { text-anchor: middle; }
.end { text-anchor: end; }
rect, circle { fill: var(--hue); }
polyline { fill: none; }
.grid { stroke: var(--grid); }
.axis { stroke: var(--dim); }
.marker { stroke: var(--ink); stroke-dasharray: 2 3; }
.curve { stroke: var(--hue); stroke-width: 2; }
.curve.limit, .curve.async-tp { stroke-dasharray: 6 4; }
.gemm, .tpo { --hue: #0072b2; }
.attention { --hue: #56b4e9; }
.rows, .userbuffers { --hue: #009e73; }
.transfer { --hue: #d55e00; }
.async-tp { --hue: #cc79a7; }
.limit { --hue: #8c959f; }
)";

Markup note(const std::string &words) { return element("p", {{"class", "note"}}, words); }

Markup section(const std::string &title, const Markup &content) {
  return element("section", {}, element("h2", {}, title) + content);
}

Markup showSummary(const Job &job) {
  Markup lines;
  for (const std::string &line : summarizeJob(job, SummaryOf::Advice))
    lines += note(line);
  return lines + note("Every figure is simulated.");
}

Markup listVerdict(const AdviceReport &report) {
  std::string sentences;
  llvm::raw_string_ostream stream(sentences);
  report.printVerdict(stream);
  Markup items;
  for (const llvm::StringRef sentence : llvm::split(llvm::StringRef(sentences).rtrim(), '\n'))
    items += element("li", {}, sentence.str());
  return element("ul", {}, items);
}

Markup showOverlap(const AdviceReport &report, Estimator &estimator) {
  const Job &job = estimator.job;
  const std::vector<LayerTimeline> timelines = compareTimelines(estimator);
  Markup notes = note("These are the simulator's steps, at the speed of the job's framework. A "
                      "transfer that the framework hides by itself shows only its cost.");
  if (timelines.front().isStandIn)
    notes += note("The model's own layer cannot be compiled, so this is the nearest dense one.");
  if (!report.advice.tpoCaveat.empty() && timelines.size() > 1)
    notes += note("tpo's gain cannot be had today: " + report.advice.tpoCaveat + ".");
  Markup timeline = section("One layer, on one micro-batch", timelineChart(timelines) + notes);
  if (timelines.size() == 1)
    return timeline;

  std::vector<Overlap> methods;
  for (const LayerTimeline &each : llvm::drop_begin(timelines))
    methods.push_back(each.overlap);
  const std::vector<SweepPoint> points = sweepTokens(job);
  const std::string caveat = describeHostLimit(job, points);
  return timeline + section(concat("Gain on one layer at tp ", job.recipe.tp),
                            gainChart(points, methods, microBatchTokens(job, job.recipe)) +
                                (caveat.empty() ? Markup() : note(caveat)));
}

} // namespace

std::string writeReport(const AdviceReport &report, Estimator &estimator) {
  const Job &job = estimator.job;
  const Estimate &estimate = report.advice.estimate;
  const std::string title =
      concat(job.model.name, " on ", formatCount(job.gpus), " x ", job.cluster.name);
  const Markup parts =
      section("Where a step's time goes",
              partsChart("Time by kind", estimate.time.parts(), formatLongTime)) +
      section("Peak memory on the fullest GPU",
              partsChart("Memory by kind", estimate.memory.parts(), formatGibibytes,
                         static_cast<double>(job.cluster.memoryBytes)));
  std::string tables;
  llvm::raw_string_ostream stream(tables);
  report.print(stream);

  return page(
      "tpo: " + title, style,
      element("h1", {}, title) + showSummary(job) + listVerdict(report) +
          showOverlap(report, estimator) + element("div", {{"class", "pair"}}, parts) +
          element("details", {},
                  element("summary", {}, "All of it as text") + element("pre", {}, tables)));
}

} // namespace tpo::html
