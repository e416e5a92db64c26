#include "NetworkReport.h"

#include "Output.h"
#include "plan/Error.h"
#include "tpo/Network/Experts.h"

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
      << nameOf(report.topology, diagnosis.bottleneck) << " allows ("
      << toString(diagnosis.algorithm) << ").\n";
  printRates("  measured  ", measured);
  printRates("  limit     ", diagnosis.limitGigabytesPerSecond);
  out << report.assumption << "\n\n";

  if (!diagnosis.remedies.empty()) {
    Table table({{"No NCCL setting will help much; fewer bytes will", left}, {"traffic left"}});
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
  object["remedies"] = std::move(remedies);
  object["causes"] = std::move(causes);
}

} // namespace

std::string describe(const Group &group) {
  return concat(group.ranks, " ranks on ", group.nodes, group.nodes == 1 ? " node" : " nodes");
}

std::string describeLinks(const Topology &topology, const Group &group) {
  std::vector<std::string> parts;
  if (group.ranks > group.nodes)
    parts.push_back(concat(nameOf(topology, LinkClass::IntraNode), " with a wire rate of ",
                           formatFigure(topology.nodeLink.gigabytesPerSecond), " GB/s a GPU"));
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
  out << "\nAssumed links: " << describeLinks(topology, transfer.group) << ".\n";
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
