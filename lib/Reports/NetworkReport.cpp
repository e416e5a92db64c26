#include "tpo/Reports/NetworkReport.h"

#include "support/Error.h"
#include "tpo/Network/Experts.h"
#include "tpo/Reports/Output.h"
#include "tpo/Simulator/ChooseCluster.h"

#include "llvm/ADT/StringExtras.h"

#include <cmath>

namespace tpo {

using namespace network;

namespace {

constexpr auto left = Table::Align::Left;

const char *nameOf(const Topology &topology, LinkClass linkClass) {
  constexpr const char *nodeLinks[] = {"NVLink", "PCIe", "PCIe through host memory"};
  return linkClass == LinkClass::InterNode ? "the network"
                                           : nodeLinks[static_cast<int>(topology.nodeLink.kind)];
}

std::string formatPercent(double share) { return concat(std::llround(share * 100), "%"); }

/// With each packet's headers.
double framedBytes(const Topology &topology, const Traffic &traffic) {
  return traffic.interNodeBytes / topology.nics.payloadShare();
}

std::string assumedLinks(const NetworkReport &report) {
  const Group &group = report.transfer.group;
  return concat("Assumed links for ", describe(group), ": ", describeLinks(report.topology, group),
                ".\n", describeLinkFlags(group));
}

/// What the verdict rests on, where its first line does not say.
std::vector<std::string> notesOn(const NetworkReport &report, const Diagnosis &diagnosis) {
  const double measured = *report.measuredGigabytesPerSecond;
  const bool isBelow = diagnosis.verdict == Verdict::BelowLinkLimit;
  std::vector<std::string> notes;
  if (diagnosis.betterAlgorithm)
    notes.push_back(concat("A ring fills the link, but the ", toString(*diagnosis.betterAlgorithm),
                           " algorithm sends less over it. If NCCL ran that one (NCCL_DEBUG=INFO "
                           "with NCCL_DEBUG_SUBSYS=TUNING tells), the link is not full."));
  else if (diagnosis.matchesProfile && diagnosis.isHealthy)
    notes.emplace_back("The measurement matches what tpo expects, so it points to no fault.");
  else if (diagnosis.isHealthy && isBelow)
    notes.emplace_back("The measurement is more than tpo expects, so it points to no fault.");
  else if (diagnosis.matchesProfile && isBelow)
    notes.push_back(concat("The measurement matches ", report.clusterName,
                           ", but that may have been calibrated with the same fault."));
  if (diagnosis.bottleneck == LinkClass::IntraNode && measured > diagnosis.limitGigabytesPerSecond)
    notes.push_back(concat("The limit is an estimate of what NCCL reaches; the line rate allows "
                           "up to about ",
                           formatPercent(headroomOf(report.topology.nodeLink)), " of it."));
  llvm::append_range(notes, report.notes);
  return notes;
}

void printVerdict(llvm::raw_ostream &out, const NetworkReport &report) {
  const double measured = *report.measuredGigabytesPerSecond;
  const Transfer &transfer = report.transfer;
  const Diagnosis diagnosis = diagnose(report.topology, transfer, measured, report.evidence);
  constexpr const char *headlines[] = {"The link is not full", "The link is full",
                                       "That is more than the link can carry"};
  const auto printRates = [&](const char *label, double rate) {
    out << label << "algorithm bandwidth " << formatRate(rate) << ", bus bandwidth "
        << formatRate(rate * busFactor(transfer.op, transfer.group)) << "\n";
  };
  out << headlines[static_cast<int>(diagnosis.verdict)] << ": the measurement is "
      << formatPercent(measured / diagnosis.limitGigabytesPerSecond) << " of what "
      << nameOf(report.topology, diagnosis.bottleneck)
      << (diagnosis.bottleneck == LinkClass::InterNode ? " allows (" : " is estimated to deliver (")
      << toString(diagnosis.algorithm) << ").\n";
  printRates("  measured  ", measured);
  printRates("  limit     ", diagnosis.limitGigabytesPerSecond);
  for (const std::string &note : notesOn(report, diagnosis))
    out << note << "\n";
  out << report.assumption << "\n" << assumedLinks(report) << "\n\n";

  if (!diagnosis.remedies.empty()) {
    const char *title = diagnosis.betterAlgorithm
                            ? "Another algorithm will help, as will fewer bytes"
                            : "No NCCL setting will help much; fewer bytes will";
    Table table({{title, left}, {"traffic left"}});
    for (const Remedy &remedy : diagnosis.remedies)
      table.addRow({remedy.action, formatPercent(remedy.trafficShare)});
    table.print(out);
    out << "\n";
  }
  if (!diagnosis.causes.empty()) {
    out << "Causes, the likeliest first, and how to tell:\n";
    for (const auto &[index, cause] : llvm::enumerate(diagnosis.causes))
      out << "  " << index + 1 << ". " << cause.name << "\n     " << cause.check << "\n";
    out << "\n";
  }
}

void printBytes(llvm::raw_ostream &out, const NetworkReport &report, const Traffic &traffic) {
  Table table({{"bytes that a rank sends", left}, {"within a node"}, {"between nodes"}});
  const auto addRow = [&](const char *label, const Traffic &bytes) {
    table.addRow({label, formatDecimalBytes(bytes.intraNodeBytes),
                  formatDecimalBytes(bytes.interNodeBytes)});
  };
  addRow("over the wire", traffic);
  if (report.transfer.group.nodes > 1)
    table.addRow(
        {"with packet headers", "", formatDecimalBytes(framedBytes(report.topology, traffic))});
  if (isForExperts(report.transfer.op))
    addRow("by DeepEP's convention, local copies too", deepEpTraffic(report.transfer));
  table.print(out);
}

void printAlgorithms(llvm::raw_ostream &out, const NetworkReport &report) {
  const std::vector<Estimate> all = candidates(report.topology, report.transfer);
  if (all.size() == 1)
    return;
  Table table({{"from the links alone", left},
               {"within a node"},
               {"between nodes"},
               {"time"},
               {"limited by", left}});
  for (const Estimate &each : all)
    table.addRow({toString(each.algorithm), formatDecimalBytes(each.traffic.intraNodeBytes),
                  formatDecimalBytes(each.traffic.interNodeBytes), formatTime(each.micros),
                  nameOf(report.topology, each.bottleneck)});
  out << "\n";
  table.print(out);
}

void addVerdict(llvm::json::Object &object, const NetworkReport &report) {
  const double measured = *report.measuredGigabytesPerSecond;
  const Transfer &transfer = report.transfer;
  const Diagnosis diagnosis = diagnose(report.topology, transfer, measured, report.evidence);
  llvm::json::Array remedies;
  for (const Remedy &remedy : diagnosis.remedies)
    remedies.push_back(
        llvm::json::Object{{"action", remedy.action}, {"traffic_share", remedy.trafficShare}});
  llvm::json::Array causes;
  for (const Cause &cause : diagnosis.causes)
    causes.push_back(llvm::json::Object{{"cause", cause.name}, {"check", cause.check}});
  object["measured_algbw_gb_per_s"] = measured;
  object["measured_busbw_gb_per_s"] = measured * busFactor(transfer.op, transfer.group);
  object["limit_algbw_gb_per_s"] = diagnosis.limitGigabytesPerSecond;
  object["verdict"] = toString(diagnosis.verdict);
  object["assumption"] = jsonText(report.assumption);
  object["limit_algorithm"] = toString(diagnosis.algorithm);
  object["notes"] = llvm::json::Array(llvm::map_range(notesOn(report, diagnosis), jsonText));
  object["remedies"] = std::move(remedies);
  object["causes"] = std::move(causes);
}

/// Between nodes the network mostly sets the pace. Within one, only the GPU's own links do.
void admitUnknownGpu(NetworkReport &report, const std::string &gpu) {
  const Transfer &transfer = report.transfer;
  if (transfer.group.nodes == 1)
    throw Error(
        ErrorKind::InvalidArgument, gpu, " has no built-in profile, so its bus bandwidth of ",
        formatFigure(report.measuredGigabytesPerSecond.value_or(0) *
                     busFactor(transfer.op, transfer.group)),
        " GB/s cannot be judged; give --cluster with a GPU that has the same links, one of ",
        llvm::join(builtinClusterNames(), ", "));
  report.notes.push_back(concat(gpu, " has no built-in profile, so the links are those of ",
                                report.clusterName, "; choose another with --cluster."));
}

} // namespace

NetworkReport reportOnLog(const std::string &path, const LogHints &hints,
                          const std::string &clusterName, const LinkChanges &changes) {
  Measurements measurements = readNcclLogs({path}, hints);
  std::erase_if(measurements.tests, [&](const MeasuredTest &test) {
    return test.op != hints.op.value_or(test.op) || test.group != hints.group.value_or(test.group);
  });
  if (measurements.tests.size() != 1)
    throw Error(
        ErrorKind::InvalidArgument, path, " has ", measurements.tests.size(),
        " tests that could be meant; pick one with --op, --ranks and --nodes, or see them all ",
        "with tpo calibrate");

  const MeasuredTest &test = measurements.tests.front();
  const CurvePoint peak = test.peak();
  const Cluster cluster = requireClusterFor(clusterName, measurements.gpu);
  NetworkReport report{cluster.name,
                       changes.applyTo(cluster.topology.scaled(cluster.linkScale)),
                       {test.op, test.group, peak.bytes},
                       rateOf(peak.bytes, peak.micros),
                       "That is the peak of " + test.origin + ".",
                       measurements.evidence,
                       measurements.notes()};
  report.joinHosts();
  if (clusterName.empty() && !measurements.gpu.empty() &&
      builtinProfileFor(measurements.gpu).empty())
    admitUnknownGpu(report, measurements.gpu);
  return report;
}

std::string describe(const Group &group) {
  return concat(group.ranks, " ranks on ", group.nodes, group.nodes == 1 ? " node" : " nodes");
}

std::string describeLinks(const Topology &topology, const Group &group) {
  std::vector<std::string> parts;
  if (group.ranks > group.nodes)
    parts.push_back(concat(nameOf(topology, LinkClass::IntraNode),
                           ", estimated to reach a wire rate of ",
                           formatFigure(topology.nodeLink.gigabytesPerSecond),
                           " GB/s a GPU (its line rate is higher)"));
  if (group.nodes > 1) {
    constexpr const char *kinds[] = {"InfiniBand", "RoCE", "TCP over Ethernet"};
    const Nics &nics = topology.nics;
    parts.push_back(concat(nics.perNode, " x ", kinds[static_cast<int>(nics.kind)],
                           " a node, at a line rate of ", nics.lineGigabytesPerSecond * 8,
                           " Gbit/s (MTU ", nics.mtuBytes, ", ", formatPercent(nics.payloadShare()),
                           " payload)"));
  }
  return llvm::join(parts, "; ");
}

const char *describeLinkFlags(const Group &group) {
  return group.nodes > 1 ? "If yours differ, give --link, --nics, --transport, --mtu or --cluster."
                         : "If yours differ, give --cluster or --nodes.";
}

void NetworkReport::joinHosts() {
  const int64_t hosts = transfer.group.nodes;
  transfer.group = topology.joinHosts(transfer.group);
  if (transfer.group.nodes < hosts)
    notes.push_back(concat("NVLink spans up to ", topology.hostsPerNode(), " hosts of ",
                           clusterName, ", so the ", hosts, " hosts count as ",
                           transfer.group.nodes, transfer.group.nodes == 1 ? " node." : " nodes."));
}

void NetworkReport::print(llvm::raw_ostream &out) const {
  if (measuredGigabytesPerSecond)
    printVerdict(out, *this);
  const Estimate expected = estimate(topology, transfer);
  const double rate = rateOf(algorithmBytes(transfer), expected.micros);
  const bool forExperts = isForExperts(transfer.op);
  out << "Expect " << formatTime(expected.micros) << " for " << toString(transfer.op) << " of "
      << formatDecimalBytes(transfer.bytes) << (forExperts ? " of tokens a rank" : "") << " among "
      << describe(transfer.group) << " ("
      << (expected.isFromCurve ? "from a measured curve" : "simulated") << "; "
      << toString(expected.algorithm) << ", limited by " << nameOf(topology, expected.bottleneck)
      << ").\n  algorithm bandwidth  " << formatRate(rate)
      << (forExperts ? ", by DeepEP's convention" : "") << "\n  bus bandwidth        "
      << formatRate(rate * busFactor(transfer.op, transfer.group)) << "\n\n";
  printBytes(out, *this, expected.traffic);
  printAlgorithms(out, *this);
  if (!measuredGigabytesPerSecond) {
    out << "\n" << assumedLinks(*this) << "\n";
    for (const std::string &note : notes)
      out << note << "\n";
  }
  if (transfer.group.ranksPerNode() > topology.gpusPerNode)
    out << "A node of " << clusterName << " has only " << topology.gpusPerNode
        << " GPUs; check --nodes.\n";
}

llvm::json::Object NetworkReport::toJson() const {
  const Estimate expected = estimate(topology, transfer);
  const double rate = rateOf(algorithmBytes(transfer), expected.micros);
  llvm::json::Object object{
      {"op", toString(transfer.op)},
      {"ranks", transfer.group.ranks},
      {"nodes", transfer.group.nodes},
      {"bytes", transfer.bytes},
      {"cluster", jsonText(clusterName)},
      {"links", describeLinks(topology, transfer.group)},
      {"algorithm", toString(expected.algorithm)},
      {"bottleneck", expected.bottleneck == LinkClass::InterNode ? "inter-node" : "intra-node"},
      {"intra_node_bytes_per_rank", expected.traffic.intraNodeBytes},
      {"inter_node_bytes_per_rank", expected.traffic.interNodeBytes},
      {"inter_node_framed_bytes_per_rank", framedBytes(topology, expected.traffic)},
      {"expected_us", expected.micros},
      {"expected_algbw_gb_per_s", rate},
      {"expected_busbw_gb_per_s", rate * busFactor(transfer.op, transfer.group)},
      {"from_curve", expected.isFromCurve}};
  if (isForExperts(transfer.op)) {
    const Traffic counted = deepEpTraffic(transfer);
    object["deepep_intra_node_bytes_per_rank"] = counted.intraNodeBytes;
    object["deepep_inter_node_bytes_per_rank"] = counted.interNodeBytes;
  }
  if (measuredGigabytesPerSecond)
    addVerdict(object, *this);
  return object;
}

} // namespace tpo
