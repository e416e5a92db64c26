#include "LinkOptions.h"
#include "tpo/Network/Experts.h"
#include "tpo/Reports/NetworkReport.h"
#include "tpo/Reports/Output.h"

namespace cl = llvm::cl;

namespace tpo {

cl::SubCommand networkCommand("network", "Say which bytes cross which link, and if it is full");

namespace {

using namespace network;

const cl::sub inCommand(networkCommand);

GroupOptions groupOptions(networkCommand);
LinkOptions linkOptions(networkCommand);
TextOption clusterName("cluster", inCommand, cl::value_desc("C"),
                       cl::desc("A built-in profile or a YAML file (default h100-sxm)"));
TextOption groupsPerNode("groups-per-node", inCommand, cl::value_desc("N"), cl::init("1"),
                         cl::desc("Groups that share each node's NICs (default 1)"));
TextOption bytes("bytes", inCommand, cl::value_desc("SIZE"),
                 cl::desc("The size, as nccl-tests counts it (default 256MiB)"));
TextOption measuredAlgbw("measured-algbw", inCommand, cl::value_desc("RATE"),
                         cl::desc("Judge this algorithm bandwidth, such as 1.4Gbit/s"));
TextOption measuredBusbw("measured-busbw", inCommand, cl::value_desc("RATE"),
                         cl::desc("Judge this bus bandwidth"));
TextOption logPath("log", inCommand, cl::value_desc("FILE"),
                   cl::desc("Judge the peak of this nccl-tests log"));
TextOption tokens("tokens", inCommand, cl::value_desc("N"), cl::desc("MoE: tokens on each rank"));
TextOption hidden("hidden", inCommand, cl::value_desc("N"), cl::desc("MoE: the hidden size"));
TextOption experts("experts", inCommand, cl::value_desc("N"), cl::desc("MoE: all routed experts"));
TextOption topK("top-k", inCommand, cl::value_desc("N"), cl::desc("MoE: experts for each token"));
TextOption nodeLimit("node-limit", inCommand, cl::value_desc("N"),
                     cl::desc("MoE: the most nodes that a token goes to"));
TextOption dtype("dtype", inCommand, cl::value_desc("TYPE"),
                 cl::desc("MoE: bf16 (default), f16, f32, or fp8 with its scales"));
cl::opt<bool> json("json", inCommand, cl::desc("Print one JSON object"));

void refuseIfGiven(std::initializer_list<const TextOption *> options, const char *reason) {
  for (const TextOption *option : options)
    if (isGiven(*option))
      refuse("--", option->ArgStr.str(), " ", reason, "; leave it out");
}

void readExperts(Transfer &transfer) {
  refuseIfGiven({&bytes}, "follows from --tokens and --hidden");
  for (const TextOption *option : {&tokens, &hidden, &experts, &topK})
    if (option->empty())
      refuse("--", option->ArgStr.str(), " is missing; ", toString(transfer.op),
             " needs --tokens, --hidden, --experts and --top-k");
  constexpr int64_t most = 1 << 20;
  transfer.routing = {parseCount(experts, 1, most), parseCount(topK, 1, most),
                      nodeLimit.empty() ? 0 : parseCount(nodeLimit, 1, most)};
  validateRouting(transfer.routing, transfer.group);

  if (!dtype.empty())
    requireOneOf(dtype, {"bf16", "f16", "f32", "fp8"});
  const int64_t width = parseCount(hidden, 1, most);
  const int64_t tokenBytes =
      dtype == "fp8" ? fp8TokenBytes(width) : width * (dtype == "f32" ? 4 : 2);
  transfer.bytes = static_cast<double>(parseCount(tokens, 1, largestCount) * tokenBytes);
}

NetworkReport readFlags() {
  const Cluster cluster = requireClusterFor(clusterName, "");
  const auto [op, group] = groupOptions.read(cluster.topology.hostGpus());
  if (!op || !group)
    refuse(op ? "--ranks" : "--op", " is missing; give --op, --ranks and --nodes, or --log");
  NetworkReport report{cluster.name, linkOptions.topologyOf(cluster), {*op, *group}};
  report.joinHosts();
  if (isForExperts(*op))
    readExperts(report.transfer);
  else
    report.transfer.bytes = parseBytes(isGiven(bytes) ? bytes.c_str() : "256MiB", "--bytes");

  const std::string subject = toString(*op);
  if (isGiven(measuredAlgbw)) {
    refuseIfGiven({&measuredBusbw}, "is a second measurement");
    report.measuredGigabytesPerSecond = parseRate(measuredAlgbw, "--measured-algbw");
    report.assumption =
        "This assumes that the figure is the algorithm bandwidth (size / time) of " + subject + ".";
  } else if (isGiven(measuredBusbw)) {
    report.measuredGigabytesPerSecond =
        parseRate(measuredBusbw, "--measured-busbw") / busFactor(*op, report.transfer.group);
    report.assumption = "This assumes that the figure is the bus bandwidth of " + subject + ".";
  }
  return report;
}

NetworkReport readLog() {
  refuseIfGiven({&bytes, &measuredAlgbw, &measuredBusbw}, "comes from the log");
  const LogHints hints = groupOptions.read(requireClusterFor(clusterName, "").topology.hostGpus());
  return reportOnLog(logPath, hints, clusterName, linkOptions.read());
}

void requireNetworkForItsFlags(const Group &group) {
  const TextOption *option = linkOptions.firstGiven();
  if (!option && group.groupsPerNode > 1)
    option = &groupsPerNode;
  if (option && group.nodes == 1)
    refuse("--", option->ArgStr.str(), " is about the network between nodes, but the ", group.ranks,
           " ranks are on one node; say how many they are on with --ranks ", group.ranks,
           " --nodes N, or leave it out");
}

} // namespace

void runNetwork() {
  requireValues({&clusterName, &logPath, &nodeLimit, &dtype});
  NetworkReport report = logPath.empty() ? readFlags() : readLog();
  if (!isForExperts(report.transfer.op))
    refuseIfGiven({&tokens, &hidden, &experts, &topK, &nodeLimit, &dtype},
                  "is only for dispatch and combine");
  report.transfer.group.groupsPerNode = parseCount(groupsPerNode, 1, 1024);
  requireNetworkForItsFlags(report.transfer.group);
  if (json)
    printJsonObject(llvm::outs(), report.toJson());
  else
    report.print(llvm::outs());
}

} // namespace tpo
