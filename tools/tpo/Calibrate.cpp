#include "LinkOptions.h"
#include "NetworkReport.h"
#include "Output.h"
#include "support/Files.h"
#include "tpo/Network/Calibration.h"

#include "llvm/Support/FormatVariadic.h"

namespace cl = llvm::cl;

namespace tpo {

cl::SubCommand calibrateCommand("calibrate", "Turn nccl-tests output into a cluster profile");

namespace {

using namespace network;

const cl::sub inCommand(calibrateCommand);

cl::list<std::string> logPaths(cl::Positional, inCommand, cl::desc("<log>..."));
TextOption clusterName("cluster", inCommand, cl::value_desc("BASE"),
                       cl::desc("The profile to start from (default the one for the log's GPU)"));
TextOption outputPath("o", inCommand, cl::value_desc("PROFILE"),
                      cl::desc("The YAML file to write"));
GroupOptions groupOptions(calibrateCommand);
LinkOptions linkOptions(calibrateCommand);
TextOption gpusPerNode("gpus-per-node", inCommand, cl::value_desc("N"),
                       cl::desc("For the profile, if the tests did not use them all"));
cl::opt<bool> json("json", inCommand, cl::desc("Print one JSON object"));

/// A link that the tests drive at less than this share of its rate is probably another link.
constexpr double doubtfulShare = 0.5;

/// The tests beside what the base and the fitted profile say.
struct Comparison {
  Measurements measurements;
  std::string baseName;
  Topology base;
  Topology fitted;

  [[nodiscard]] bool spansNodes() const {
    return llvm::any_of(measurements.tests, [](const auto &test) { return test.group.nodes > 1; });
  }
  /// The base has RDMA, but NCCL said that it used sockets, and no flag says otherwise.
  [[nodiscard]] bool takesTcpFromLog() const {
    return spansNodes() && measurements.evidence.usesSockets && !measurements.evidence.usesRdma &&
           base.nics.kind != Nics::Kind::Tcp && !linkOptions.givesTransport();
  }
  void fit(const Cluster &cluster);
  void addNetworkNotes(std::vector<std::string> &notes) const;
  [[nodiscard]] Verdict verdictOn(const MeasuredTest &test) const {
    const CurvePoint peak = test.peak();
    return diagnose(base, {test.op, test.group, peak.bytes}, rateOf(peak.bytes, peak.micros),
                    measurements.evidence)
        .verdict;
  }
  [[nodiscard]] std::vector<std::string> notes() const;
  void printSummary(llvm::raw_ostream &out) const;
  void printFit(llvm::raw_ostream &out, const MeasuredTest &test) const;
  [[nodiscard]] llvm::json::Value toJson(const MeasuredTest &test) const;
};

double microsBy(const Topology &topology, const MeasuredTest &test, double bytes) {
  return estimate(topology, {test.op, test.group, bytes}).micros;
}

std::string formatLineRate(double gigabytesPerSecond) {
  return formatFigure(gigabytesPerSecond * 8) + " Gbit/s";
}

void Comparison::fit(const Cluster &cluster) {
  Topology start = base;
  if (takesTcpFromLog()) {
    Cluster overTcp = cluster;
    Nics &nics = overTcp.topology.nics;
    nics = Nics::usual(Nics::Kind::Tcp, nics.lineGigabytesPerSecond);
    start = linkOptions.topologyOf(overTcp);
    if (const auto needed = neededLineRate(start, measurements);
        needed && !linkOptions.givesLineRate())
      start.nics.lineGigabytesPerSecond = ethernetLineRate(*needed);
  }
  fitted = calibrate(start, measurements);
  const double given = start.nics.lineGigabytesPerSecond;
  const Nics &nics = fitted.nics;
  if (linkOptions.givesLineRate() && nics.lineGigabytesPerSecond != given)
    refuse("--link is ", formatLineRate(given), ", but with ", nics.perNode,
           nics.perNode == 1 ? " NIC" : " NICs", " a node the tests show a line rate of ",
           formatLineRate(nics.lineGigabytesPerSecond * nics.efficiency),
           "; correct --link or --nics, or leave --link out");
}

void Comparison::addNetworkNotes(std::vector<std::string> &notes) const {
  const Nics &nics = fitted.nics;
  const std::string lineRate = formatLineRate(nics.lineGigabytesPerSecond);
  const bool isTcp = nics.kind == Nics::Kind::Tcp;
  if (takesTcpFromLog())
    notes.push_back(concat(
        "NCCL used sockets, so the profile has ", nics.perNode,
        " x TCP a node in place of the base's RDMA, at a line rate of ", lineRate,
        linkOptions.givesLineRate() ? "." : "; that is a guess, so correct it with --link."));
  else if (nics.lineGigabytesPerSecond != base.nics.lineGigabytesPerSecond)
    notes.push_back(
        concat("The base's NICs cannot give these times, so the profile has a line rate of ",
               lineRate, "; correct it with --link and --nics."));
  if (isTcp ? measurements.evidence.usesRdma : measurements.evidence.usesSockets)
    notes.push_back(concat("NCCL used ", isTcp ? "RDMA" : "sockets",
                           ", but the profile's network is ", toString(nics.kind),
                           "; correct it with --transport."));
  if (nics.efficiency < doubtfulShare)
    notes.push_back(concat("The tests reach only ", formatFigure(100 * nics.efficiency),
                           "% of what NICs of ", lineRate,
                           " carry, which the profile keeps as its efficiency; if the network is "
                           "another, give --link, --nics and --transport."));
}

std::vector<std::string> Comparison::notes() const {
  std::vector<std::string> notes;
  if (clusterName.empty() && builtinProfileFor(measurements.gpu).empty())
    notes.push_back(concat("No built-in profile is for ",
                           measurements.gpu.empty() ? "an unnamed GPU" : measurements.gpu,
                           ", so the base is ", baseName, "; choose one with --cluster."));
  if (fitted.gpusPerNode != base.gpusPerNode && gpusPerNode.empty())
    notes.push_back(concat("The profile takes gpus_per_node: ", fitted.gpusPerNode,
                           " from the tests; correct it with --gpus-per-node."));
  if (const double share = fitted.nodeLink.gigabytesPerSecond / base.nodeLink.gigabytesPerSecond;
      share < doubtfulShare || share > 1 / doubtfulShare)
    notes.push_back(concat("Within a node the tests reach ", formatFigure(100 * share),
                           "% of the base's rate, but the profile keeps its kind of link, ",
                           toString(fitted.nodeLink.kind),
                           "; if yours is another, give --cluster."));
  if (spansNodes())
    addNetworkNotes(notes);
  llvm::append_range(notes, measurements.notes());
  return notes;
}

void Comparison::printSummary(llvm::raw_ostream &out) const {
  Table table({{"operation", Table::Align::Left},
               {"ranks"},
               {"nodes"},
               {"peak algorithm bandwidth"},
               {"peak bus bandwidth"},
               {"on the base's links", Table::Align::Left}});
  bool isAnyOff = false;
  for (const MeasuredTest &test : measurements.tests) {
    const double rate = rateOf(test.peak().bytes, test.peak().micros);
    table.addRow({toString(test.op), formatCount(test.group.ranks), formatCount(test.group.nodes),
                  formatFigure(rate) + " GB/s",
                  formatFigure(rate * busFactor(test.op, test.group)) + " GB/s",
                  toString(verdictOn(test))});
    isAnyOff |= verdictOn(test) != Verdict::AtLinkLimit;
  }
  table.print(out);
  const MeasuredTest &widest =
      *std::ranges::max_element(measurements.tests, {}, [](const MeasuredTest &test) {
        return std::pair(test.group.nodes > 1, test.group.ranks);
      });
  out << "The base's links: " << describeLinks(base, widest.group) << ".\n"
      << describeLinkFlags(widest.group)
      << (isAnyOff ? " For causes, run tpo network --log LOG.\n" : "\n");
}

void Comparison::printFit(llvm::raw_ostream &out, const MeasuredTest &test) const {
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
                  formatTime(point.micros), formatTime(microsBy(fitted, test, point.bytes)),
                  error(fitted), error(base)});
  }
  out << "\n"
      << toString(test.op) << ", " << describe(test.group)
      << (test.runs > 1 ? concat(", the mean of ", test.runs, " runs") : "") << "\n";
  table.print(out);
}

llvm::json::Value Comparison::toJson(const MeasuredTest &test) const {
  llvm::json::Array points;
  for (const CurvePoint &point : test.samples.points())
    points.push_back(llvm::json::Object{{"bytes", point.bytes},
                                        {"measured_us", point.micros},
                                        {"fitted_us", microsBy(fitted, test, point.bytes)},
                                        {"base_us", microsBy(base, test, point.bytes)}});
  const double rate = rateOf(test.peak().bytes, test.peak().micros);
  return llvm::json::Object{{"op", toString(test.op)},
                            {"ranks", test.group.ranks},
                            {"nodes", test.group.nodes},
                            {"runs", test.runs},
                            {"peak_algbw_gb_per_s", rate},
                            {"peak_busbw_gb_per_s", rate * busFactor(test.op, test.group)},
                            {"verdict", toString(verdictOn(test))},
                            {"points", std::move(points)}};
}

void writeProfile(const Cluster &base, const Topology &fitted) {
  for (const std::string &path : logPaths)
    requireDistinct(outputPath, path);
  requireDistinct(outputPath, base.name);
  const std::string yaml =
      "# Written by tpo calibrate. The links are fitted to nccl-tests logs.\n" +
      profileWithTopology(base, fitted);
  if (llvm::Expected<Cluster> reread = parseCluster(yaml, "from these logs"); !reread)
    refuse("no real links give these times (", llvm::toString(reread.takeError()), ")");
  writeFileAtomically(outputPath, yaml);
}

} // namespace

void runCalibrate() {
  if (logPaths.empty())
    refuse(
        "no log was given; name one or more files of nccl-tests output, or - for standard input");
  requireValues({&clusterName, &outputPath, &gpusPerNode});
  const LogHints hints = groupOptions.read(requireClusterFor(clusterName, "").topology.hostGpus());
  Comparison comparison{readNcclLogs(logPaths, hints)};
  const Measurements &measurements = comparison.measurements;
  if (!measurements.otherGpu.empty() && clusterName.empty())
    refuse("the ranks mix ", measurements.gpu, " and ", measurements.otherGpu,
           ", which are different machines, and a profile has one kind of GPU; test each kind "
           "apart, or choose the base with --cluster");
  const Cluster base = requireClusterFor(clusterName, measurements.gpu);
  comparison.baseName = base.name;
  comparison.base = linkOptions.topologyOf(base);
  for (MeasuredTest &test : comparison.measurements.tests)
    test.group = comparison.base.joinHosts(test.group);
  comparison.fit(base);
  if (!gpusPerNode.empty())
    comparison.fitted.gpusPerNode = parseCount(gpusPerNode, 1, 1024);
  if (!outputPath.empty())
    writeProfile(base, comparison.fitted);

  llvm::raw_ostream &out = llvm::outs();
  if (json) {
    llvm::json::Array tests;
    for (const MeasuredTest &test : measurements.tests)
      tests.push_back(comparison.toJson(test));
    printJsonObject(out,
                    llvm::json::Object{
                        {"base", jsonText(base.name)},
                        {"gpu", measurements.gpu},
                        {"notes", llvm::json::Array(llvm::map_range(comparison.notes(), jsonText))},
                        {"tests", std::move(tests)}});
    return;
  }
  out << (outputPath.empty() ? "Fitted a profile" : "Wrote " + outputPath) << " on the base "
      << base.name << (outputPath.empty() ? "; write it with -o.\n" : "; use it as --cluster.\n");
  comparison.printSummary(out);
  for (const std::string &note : comparison.notes())
    out << note << "\n";
  for (const MeasuredTest &test : measurements.tests)
    comparison.printFit(out, test);
}

} // namespace tpo
