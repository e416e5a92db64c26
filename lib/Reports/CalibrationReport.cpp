#include "tpo/Reports/CalibrationReport.h"

#include "support/Error.h"
#include "tpo/Network/Units.h"
#include "tpo/Reports/NetworkReport.h"
#include "tpo/Reports/Output.h"

#include "llvm/Support/FormatVariadic.h"

namespace tpo {
namespace {

using namespace network;
using profile::formatLineRate;
using profile::LinkFit;

/// A link that the tests drive at less than this share of its rate is probably another link.
constexpr double doubtfulShare = 0.5;

double microsBy(const Topology &topology, const MeasuredTest &test, double bytes) {
  return estimate(topology, {test.op, test.group, bytes}).micros;
}

Verdict verdictOn(const LinkFit &fit, const MeasuredTest &test) {
  const CurvePoint peak = test.peak();
  return diagnose(fit.base, {test.op, test.group, peak.bytes}, rateOf(peak.bytes, peak.micros),
                  fit.measurements.evidence)
      .verdict;
}

void addNetworkNotes(const LinkFit &fit, std::vector<std::string> &notes) {
  const Nics &nics = fit.fitted.nics;
  const std::string lineRate = formatLineRate(nics.lineGigabytesPerSecond);
  const bool isTcp = nics.kind == Nics::Kind::Tcp;
  if (fit.takesTcpFromLog())
    notes.push_back(concat("NCCL used sockets, so the profile has ", nics.perNode,
                           " x TCP a node in place of the base's RDMA, at a line rate of ",
                           lineRate,
                           fit.options.changes.lineGigabytesPerSecond
                               ? "."
                               : "; that is a guess, so correct it with --link."));
  else if (nics.lineGigabytesPerSecond != fit.base.nics.lineGigabytesPerSecond)
    notes.push_back(
        concat("The base's NICs cannot give these times, so the profile has a line rate of ",
               lineRate, "; correct it with --link and --nics."));
  if (isTcp ? fit.measurements.evidence.usesRdma : fit.measurements.evidence.usesSockets)
    notes.push_back(concat("NCCL used ", isTcp ? "RDMA" : "sockets",
                           ", but the profile's network is ", toString(nics.kind),
                           "; correct it with --transport."));
  if (nics.efficiency < doubtfulShare)
    notes.push_back(concat("The tests reach only ", formatFigure(100 * nics.efficiency),
                           "% of what NICs of ", lineRate,
                           " carry, which the profile keeps as its efficiency; if the network is "
                           "another, give --link, --nics and --transport."));
}

std::vector<std::string> notesOn(const LinkFit &fit) {
  std::vector<std::string> notes;
  if (fit.options.base.empty() && builtinProfileFor(fit.measurements.gpu).empty())
    notes.push_back(concat("No built-in profile is for ",
                           fit.measurements.gpu.empty() ? "an unnamed GPU" : fit.measurements.gpu,
                           ", so the base is ", fit.cluster.name, "; choose one with --cluster."));
  if (fit.fitted.gpusPerNode != fit.base.gpusPerNode && !fit.options.gpusPerNode)
    notes.push_back(concat("The profile takes gpus_per_node: ", fit.fitted.gpusPerNode,
                           " from the tests; correct it with --gpus-per-node."));
  if (const double share =
          fit.fitted.nodeLink.gigabytesPerSecond / fit.base.nodeLink.gigabytesPerSecond;
      share < doubtfulShare || share > 1 / doubtfulShare)
    notes.push_back(concat("Within a node the tests reach ", formatFigure(100 * share),
                           "% of the base's rate, but the profile keeps its kind of link, ",
                           toString(fit.fitted.nodeLink.kind),
                           "; if yours is another, give --cluster."));
  if (fit.spansNodes())
    addNetworkNotes(fit, notes);
  llvm::append_range(notes, fit.measurements.notes());
  return notes;
}

void printSummary(llvm::raw_ostream &out, const LinkFit &fit) {
  Table table({{"operation", Table::Align::Left},
               {"ranks"},
               {"nodes"},
               {"peak algorithm bandwidth"},
               {"peak bus bandwidth"},
               {"on the base's links", Table::Align::Left}});
  bool isAnyOff = false;
  for (const MeasuredTest &test : fit.measurements.tests) {
    const double rate = rateOf(test.peak().bytes, test.peak().micros);
    table.addRow({toString(test.op), formatCount(test.group.ranks), formatCount(test.group.nodes),
                  formatFigure(rate) + " GB/s",
                  formatFigure(rate * busFactor(test.op, test.group)) + " GB/s",
                  toString(verdictOn(fit, test))});
    isAnyOff |= verdictOn(fit, test) != Verdict::AtLinkLimit;
  }
  table.print(out);
  const MeasuredTest &widest =
      *std::ranges::max_element(fit.measurements.tests, {}, [](const MeasuredTest &test) {
        return std::pair(test.group.nodes > 1, test.group.ranks);
      });
  out << "The base's links: " << describeLinks(fit.base, widest.group) << ".\n"
      << describeLinkFlags(widest.group)
      << (isAnyOff ? " For causes, run tpo network --log LOG.\n" : "\n");
}

void printFit(llvm::raw_ostream &out, const LinkFit &fit, const MeasuredTest &test) {
  Table table({{"size"},
               {"algorithm bandwidth"},
               {"bus bandwidth"},
               {"measured"},
               {"fit"},
               {"fit error"},
               {"base error"}});
  for (const CurvePoint &point : test.samples.points()) {
    const auto error = [&](const Topology &topology) {
      const double share = (microsBy(topology, test, point.bytes) / point.micros) - 1;
      return llvm::formatv("{0:P1}", std::abs(share) < 5e-4 ? 0 : share).str();
    };
    const double rate = rateOf(point.bytes, point.micros);
    table.addRow({formatDecimalBytes(point.bytes), formatFigure(rate) + " GB/s",
                  formatFigure(rate * busFactor(test.op, test.group)) + " GB/s",
                  formatTime(point.micros), formatTime(microsBy(fit.fitted, test, point.bytes)),
                  error(fit.fitted), error(fit.base)});
  }
  out << "\n"
      << toString(test.op) << ", " << describe(test.group)
      << (test.runs > 1 ? concat(", the mean of ", test.runs, " runs") : "") << "\n";
  table.print(out);
}

llvm::json::Value testToJson(const LinkFit &fit, const MeasuredTest &test) {
  llvm::json::Array points;
  for (const CurvePoint &point : test.samples.points())
    points.push_back(llvm::json::Object{{"bytes", point.bytes},
                                        {"measured_us", point.micros},
                                        {"fitted_us", microsBy(fit.fitted, test, point.bytes)},
                                        {"base_us", microsBy(fit.base, test, point.bytes)}});
  const double rate = rateOf(test.peak().bytes, test.peak().micros);
  return llvm::json::Object{{"op", toString(test.op)},
                            {"ranks", test.group.ranks},
                            {"nodes", test.group.nodes},
                            {"runs", test.runs},
                            {"peak_algbw_gb_per_s", rate},
                            {"peak_busbw_gb_per_s", rate * busFactor(test.op, test.group)},
                            {"verdict", toString(verdictOn(fit, test))},
                            {"points", std::move(points)}};
}

} // namespace

void printCalibration(llvm::raw_ostream &out, const LinkFit &fit, const std::string &profilePath) {
  out << (profilePath.empty() ? "Fitted a profile" : "Wrote " + profilePath) << " on the base "
      << fit.cluster.name
      << (profilePath.empty() ? "; write it with -o.\n" : "; use it as --cluster.\n");
  printSummary(out, fit);
  for (const std::string &note : notesOn(fit))
    out << note << "\n";
  for (const MeasuredTest &test : fit.measurements.tests)
    printFit(out, fit, test);
}

llvm::json::Object calibrationToJson(const LinkFit &fit) {
  llvm::json::Array tests;
  for (const MeasuredTest &test : fit.measurements.tests)
    tests.push_back(testToJson(fit, test));
  return llvm::json::Object{{"base", jsonText(fit.cluster.name)},
                            {"gpu", fit.measurements.gpu},
                            {"notes", llvm::json::Array(llvm::map_range(notesOn(fit), jsonText))},
                            {"tests", std::move(tests)}};
}

} // namespace tpo
