#include "tpo/Simulator/Cluster.h"

#include "plan/Limits.h"
#include "plan/Plan.h"
#include "plan/fusion/FusedTiles.h"
#include "support/Files.h"
#include "tpo/Import/Spelling.h"
#include "tpo/Network/Units.h"
#include "tpo/Simulator/FoundLinks.h"
#include "tpo/Simulator/YamlFields.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"

#include <cmath>

namespace tpo {
namespace {

using namespace yaml;
using Kind = YamlNode::Kind;

constexpr int formatVersion = 1;

constexpr Builtin builtins[] = {
#include "BuiltinClusters.inc"
};

const std::vector<YamlNode> &rowsOf(const YamlNode &node, size_t width, const char *form) {
  const auto isRow = [&](const YamlNode &row) {
    return row.kind == Kind::Sequence && row.children.size() == width;
  };
  if (node.kind != Kind::Sequence || node.children.empty() || !llvm::all_of(node.children, isRow))
    node.fail("'", node.path, "' is not a table; give a list of one or more ", form);
  return node.children;
}

std::vector<GemmTile> readTiles(const YamlNode &node) {
  std::vector<GemmTile> tiles;
  for (const YamlNode &row : rowsOf(node, 3, "[rows, columns, efficiency]"))
    tiles.push_back({std::llround(readNumber(row.children[0], count)),
                     std::llround(readNumber(row.children[1], count)),
                     readNumber(row.children[2], share)});
  return tiles;
}

std::vector<GemmTile> readFusedTiles(const YamlNode &node) {
  std::vector<GemmTile> tiles;
  for (const YamlNode &row : rowsOf(node, 2, "[columns, efficiency]"))
    tiles.push_back({plan::fusedTileRows, std::llround(readNumber(row.children[0], count)),
                     readNumber(row.children[1], share)});
  return tiles;
}

std::vector<TimedGemmChoice> readGemmChoices(const YamlNode &node) {
  std::vector<TimedGemmChoice> choices;
  for (const YamlNode &row : rowsOf(node, 7,
                                    "[kind, input columns, output columns, least rows, most rows, "
                                    "algorithm, share of time]")) {
    const std::vector<YamlNode> &cells = row.children;
    const auto kind = plan::fromString<plan::GemmKind>(cells[0].text);
    if (!kind)
      cells[0].fail("a GEMM's kind cannot be '", cells[0].text,
                    "'; use one of forward, input_grad, weight_grad");
    const auto whole = [&](size_t cell, double least) {
      return static_cast<int64_t>(readNumber(cells[cell], {least, plan::limits::tokens, true}));
    };
    const int64_t leastRows = whole(3, 1);
    choices.push_back({{*kind, whole(1, 1), whole(2, 1), leastRows,
                        whole(4, static_cast<double>(leastRows)), cells[5].text},
                       readNumber(cells[6], share)});
  }
  return choices;
}

/// "8" is eight ranks in one node, and "10x8" ten nodes of eight.
network::Group readGroup(const YamlNode &node) {
  const llvm::StringRef key = node.key;
  if (!key.contains('x'))
    return {std::llround(readNumber(node, key, {2, count.most, true}))};
  const auto [nodes, ranksPerNode] = key.split('x');
  const int64_t nodeCount = std::llround(readNumber(node, nodes, {2, count.most, true}));
  return {nodeCount * std::llround(readNumber(node, ranksPerNode, count)), nodeCount};
}

void readCurves(const YamlNode &node, network::Op op, std::vector<network::Curve> &curves) {
  for (const YamlNode &group : entriesOf(node)) {
    network::Curve curve{op, readGroup(group)};
    for (const YamlNode &row : rowsOf(group, 2, "[bytes, microseconds]")) {
      const network::CurvePoint point{readNumber(row.children[0], {1, 1e15, true}),
                                      readNumber(row.children[1], {1e-3, 1e12})};
      if (!curve.points.empty() && point.bytes <= curve.points.back().bytes)
        row.children[0].fail("the sizes in '", group.path, "' do not rise; sort them");
      curve.points.push_back(point);
    }
    curves.push_back(std::move(curve));
  }
}

double readRate(const YamlNode &node) {
  return network::parseRate(node.text, concat("line ", node.line, ": '", node.path, "'"));
}

/// A link's other figures belong to its kind, so a kind first drops those of the base.
void readLinkKinds(const YamlNode &root, network::Topology &topology) {
  const auto kindOf = [&](llvm::StringRef key) {
    const YamlNode *section = root.find(key);
    return section ? section->find("kind") : nullptr;
  };
  if (const YamlNode *node = kindOf("node_link")) {
    const auto kind = network::parseNodeLinkKind(node->text);
    if (!kind)
      node->fail("'node_link.kind' cannot be '", node->text, "'; use one of nvlink, pcie, host");
    topology.nodeLink = {.kind = *kind, .hopMicros = topology.nodeLink.hopMicros};
  }
  if (const YamlNode *node = kindOf("network")) {
    const auto kind = network::parseNicKind(node->text);
    if (!kind)
      node->fail("'network.kind' cannot be '", node->text, "'; use one of infiniband, roce, tcp");
    topology.nics = network::Nics::usual(*kind, topology.nics.lineGigabytesPerSecond);
  }
}

std::vector<Field> fieldsOf(Cluster &cluster) {
  network::NodeLink &link = cluster.topology.nodeLink;
  network::Nics &nics = cluster.topology.nics;
  TrainingRates &training = cluster.training;
  const auto curves = [&](llvm::StringRef path, network::Op op) {
    return optional({path, [&cluster, op](const YamlNode &node) {
                       readCurves(node, op, cluster.topology.curves);
                     }});
  };
  return {
      readEarlier("version"),
      optional(readEarlier("base")),
      number("gpus_per_node", cluster.topology.gpusPerNode, count),
      optional(number("gpus_per_host", cluster.topology.gpusPerHost, count)),
      number("gpu.sms", cluster.multiprocessors, count),
      number("gpu.memory_gib", cluster.memoryBytes, rate, 1 << 30),
      number("gpu.memory_gb_per_s", cluster.memoryGigabytesPerSecond, rate),
      number("gemm.tflops", cluster.gemm.teraflops, rate),
      number("gemm.launch_us", cluster.gemm.launchMicros, overheadMicros),
      number("gemm.wave_us", cluster.gemm.waveMicros, overheadMicros),
      {"gemm.tiles", [&](const YamlNode &node) { cluster.gemm.tiles = readTiles(node); }},
      optional({"gemm.algorithms",
                [&](const YamlNode &node) { cluster.gemm.choices = readGemmChoices(node); }}),
      optional(number("gemm.throttle_loss", cluster.gemm.throttleLoss, {0, 1})),
      optional(number("gemm.throttle_onset_us", cluster.gemm.throttleOnsetMicros, {1, 1e7})),
      optional(number("gemm.thin_rows", cluster.gemm.thinRows, {0, count.most, true})),
      optional(number("gemm.thin_efficiency", cluster.gemm.thinEfficiency, share)),
      optional(number("gemm.thin_launch_us", cluster.gemm.thinLaunchMicros, overheadMicros)),
      optional(flag("fused.available", cluster.fused.isAvailable)),
      optional(flag("fused.in_auto", cluster.fused.isInAuto)),
      number("fused.tflops", cluster.fused.teraflops, rate),
      number("fused.launch_us", cluster.fused.launchMicros, overheadMicros),
      number("fused.wave_us", cluster.fused.waveMicros, overheadMicros),
      {"fused.tiles", [&](const YamlNode &node) { cluster.fused.tiles = readFusedTiles(node); }},
      number("fused.spare_sms", cluster.fused.spareSms, {2, 64, true}),
      number("fused.row_kernel_speed", cluster.fused.rowKernelSpeed, share),
      number("fused.row_kernel_loss", cluster.fused.rowKernelLoss, {0, 1}),
      number("fused.edge_us", cluster.fused.edgeMicros, overheadMicros),
      optional(number("fused.beacon_us", cluster.fused.readyFlagMicros, overheadMicros)),
      optional(number("fused.chain_tflops", cluster.fused.multiGemmTeraflops, rate)),
      number("fused.host_us", cluster.fused.hostMicros, overheadMicros),
      optional(flag("direct.available", cluster.direct.isAvailable)),
      optional(number("direct.hop_us", cluster.direct.hopMicros, overheadMicros)),
      optional(number("direct.edge_us", cluster.direct.edgeMicros, overheadMicros)),
      optional(number("direct.row_us", cluster.direct.rowMicros, overheadMicros)),
      optional(number("direct.gradient_us", cluster.direct.gradientMicros, overheadMicros)),
      optional(number("direct.launch_us", cluster.direct.launchMicros, overheadMicros)),
      optional(number("direct.host_us", cluster.direct.hostMicros, overheadMicros)),
      optional(number("kernel.contention", cluster.kernel.contention, {0, 10})),
      number("kernel.memory_efficiency", cluster.kernel.memoryEfficiency, share),
      number("kernel.launch_us", cluster.kernel.launchMicros, overheadMicros),
      number("attention.efficiency", cluster.attention.efficiency, share),
      number("attention.launch_us", cluster.attention.launchMicros, overheadMicros),
      optional(number("attention.tile_us", cluster.attention.tileMicros, overheadMicros)),
      number("attention.sequence_tokens", cluster.attention.sequenceTokens, count),
      optional(flag("attention.packed", cluster.attention.isPacked)),
      optional(number("training.sustained_share", training.sustainedShare, share)),
      optional(number("training.fp8_speedup", training.fp8Speedup, {0, 4})),
      optional(number("training.fp4_speedup", training.fp4Speedup, {0, 8})),
      optional(number("training.host_gb_per_s", training.hostGigabytesPerSecond, {0.1, 1e4})),
      optional(number("training.tuned_attention", training.tunedAttention, share)),
      optional(number("training.portable_attention", training.portableAttention, share)),
      number("sync.event_us", cluster.sync.eventMicros, overheadMicros),
      number("sync.signal_us", cluster.sync.signalMicros, overheadMicros),
      number("sync.signal_per_peer_us", cluster.sync.signalPerPeerMicros, overheadMicros),
      number("sync.wait_us", cluster.sync.waitMicros, overheadMicros),
      number("sync.wait_per_peer_us", cluster.sync.waitPerPeerMicros, overheadMicros),
      optional(number("sync.send_us", cluster.sync.sendMicros, overheadMicros)),
      number("host.gemm_us", cluster.host.gemmMicros, overheadMicros),
      number("host.kernel_us", cluster.host.kernelMicros, overheadMicros),
      number("host.attention_us", cluster.host.attentionMicros, overheadMicros),
      number("host.event_record_us", cluster.host.eventRecordMicros, overheadMicros),
      number("host.event_wait_us", cluster.host.eventWaitMicros, overheadMicros),
      number("host.send_us", cluster.host.sendMicros, overheadMicros),
      number("host.per_copy_us", cluster.host.perCopyMicros, overheadMicros),
      number("host.signal_us", cluster.host.signalMicros, overheadMicros),
      number("host.wait_us", cluster.host.waitMicros, overheadMicros),
      number("host.collective_us", cluster.host.collectiveMicros, overheadMicros),
      optional(flag("peer_copy.available", cluster.peerCopy.isAvailable)),
      number("peer_copy.gb_per_s", cluster.peerCopy.gigabytesPerSecond, rate),
      number("peer_copy.latency_us", cluster.peerCopy.latencyMicros, overheadMicros),
      number("peer_copy.per_copy_us", cluster.peerCopy.perCopyMicros, overheadMicros),
      optional(number("peer_copy.per_flag_us", cluster.peerCopy.perFlagMicros, overheadMicros)),
      optional(number("doubt.copy_us", cluster.doubt.copyMicros, overheadMicros)),
      optional(number("doubt.hop_us", cluster.doubt.hopMicros, overheadMicros)),
      optional(number("doubt.host_factor", cluster.doubt.hostFactor, {1, 100})),
      optional(readEarlier("node_link.kind")),
      optional(number("node_link.hop_us", link.hopMicros, overheadMicros)),
      optional(number("node_link.in_switch_efficiency", link.inSwitchEfficiency, {0, 1})),
      optional(number("node_link.in_switch_us", link.inSwitchMicros, overheadMicros)),
      readEarlier("network.kind"),
      {"network.line_rate",
       [&](const YamlNode &node) { nics.lineGigabytesPerSecond = readRate(node); }},
      optional(number("network.nics_per_node", nics.perNode, count)),
      optional(number("network.mtu", nics.mtuBytes,
                      {network::Nics::leastMtuBytes, network::Nics::mostMtuBytes, true})),
      optional(number("network.overlay_bytes", nics.overlayBytes,
                      {0, network::Nics::mostOverlayBytes, true})),
      optional(number("network.efficiency", nics.efficiency, share)),
      optional(number("network.pair_gb_per_s", nics.pairGigabytesPerSecond, {0, rate.most})),
      optional(number("network.latency_us", nics.latencyMicros, overheadMicros)),
      curves("collectives.all_reduce", network::Op::AllReduce),
      curves("collectives.all_gather", network::Op::AllGather),
      curves("collectives.reduce_scatter", network::Op::ReduceScatter),
      curves("collectives.all_to_all", network::Op::AllToAll),
      curves("collectives.send_recv", network::Op::SendRecv),
      optional(number("link_scale", cluster.linkScale, {1e-3, 1e3})),
  };
}

/// People leave out "RTX", and "SXM" where that is the usual card. They add what nvidia-smi prints.
const Builtin *findBuiltin(llvm::StringRef name) {
  std::string letters = foldName(name);
  for (const std::string_view word : {"nvidia", "geforce", "80gb", "hbm3", "sxm4", "sxm5"})
    if (const size_t at = letters.find(word); at != std::string::npos)
      letters.erase(at, word.size());
  const Builtin *found = llvm::find_if(builtins, [&](const Builtin &builtin) {
    return llvm::is_contained({letters, letters + "sxm", "rtx" + letters}, foldName(builtin.name));
  });
  return found == std::end(builtins) ? nullptr : found;
}

Cluster readProfile(llvm::StringRef yaml) {
  const YamlNode root = parseYaml(yaml);
  checkVersion(root, formatVersion);

  Cluster cluster;
  const YamlNode *base = root.find("base");
  if (base) {
    const Builtin *builtin = findBuiltin(base->text);
    if (!builtin)
      base->fail("unknown base '", base->text, "'; use ",
                 listChoices(base->text, builtinClusterNames()));
    cluster = readProfile(builtin->text);
  }
  // Curves describe one machine's links together, so they are never mixed with the base's.
  if (root.find("collectives"))
    cluster.topology.curves.clear();
  readLinkKinds(root, cluster.topology);

  std::vector<Field> fields = fieldsOf(cluster);
  readSection(root, fields);
  for (const Field &field : fields)
    if (field.isRequired && !base &&
        (cluster.fused.isAvailable || !field.path.starts_with("fused.")))
      throw Error(ErrorKind::InvalidArgument, "key '", field.path.str(),
                  "' is missing; add it, or start from a built-in profile with 'base: NAME'");
  cluster.topology.nodeLink.gigabytesPerSecond = cluster.peerCopy.gigabytesPerSecond;
  cluster.topology.nodeLink.latencyMicros = cluster.peerCopy.latencyMicros;
  return cluster;
}

} // namespace

Cluster Cluster::withHarshLink() const {
  Cluster harsh = *this;
  harsh.peerCopy.perCopyMicros += doubt.copyMicros;
  harsh.peerCopy.perFlagMicros += doubt.copyMicros;
  harsh.direct.hopMicros += doubt.hopMicros;
  return harsh;
}

std::vector<std::string> builtinClusterNames() { return namesOf(builtins); }

llvm::StringRef builtinProfileFor(llvm::StringRef gpu) {
  struct Names {
    llvm::StringLiteral gpu, profile, cardProfile;
  };
  // A PCIe card has other links than its SXM namesake, so it may have no profile.
  constexpr Names names[] = {{"A100", "a100-sxm", "a100-pcie"},
                             {"A800", "a800", "a100-pcie"},
                             {"B200", "b200", ""},
                             {"B300", "b300", ""},
                             {"GB200", "gb200", ""},
                             {"GB300", "gb300", ""},
                             {"GH200", "h200", ""},
                             {"H100", "h100-sxm", "h100-pcie"},
                             {"H20", "h20", ""},
                             {"H200", "h200", ""},
                             {"H800", "h800", "h100-pcie"},
                             {"L20", "l20", "l20"},
                             {"L40S", "l40s", "l40s"},
                             {"4090", "rtx-4090", "rtx-4090"}};
  const std::string upper = gpu.upper();
  llvm::SmallVector<llvm::StringRef> words;
  llvm::SplitString(upper, words, " -_");
  const auto has = [&](llvm::StringRef word) { return llvm::is_contained(words, word); };
  const bool isCard = has("PCIE") || has("NVL");
  if (has("A100") && has("40GB") && !isCard)
    return "a100-40gb";
  for (const Names &each : names)
    if (has(each.gpu))
      return isCard ? each.cardProfile : each.profile;
  return {};
}

llvm::Expected<Cluster> parseCluster(llvm::StringRef yaml, llvm::StringRef origin) {
  try {
    Cluster cluster = readProfile(yaml);
    cluster.name = origin;
    return cluster;
  } catch (const Error &error) {
    return llvm::createStringError("cluster profile " + origin + ": " + error.what());
  }
}

llvm::Expected<Cluster> loadCluster(llvm::StringRef nameOrPath) {
  if (const llvm::StringRef profile = withoutLinks(nameOrPath); profile != nameOrPath) {
    llvm::Expected<Cluster> cluster = loadCluster(profile);
    if (cluster)
      applyLinks(nameOrPath, *cluster);
    return cluster;
  }
  if (const Builtin *builtin = findBuiltin(nameOrPath))
    return parseCluster(builtin->text, builtin->name);
  if (!llvm::sys::fs::exists(nameOrPath))
    return llvm::createStringError("unknown cluster '" + nameOrPath +
                                   "'; give the path of a YAML profile, or " +
                                   listChoices(nameOrPath, builtinClusterNames()));
  try {
    return parseCluster(readTextFile(nameOrPath.str(), maxProfileBytes, "cluster profile"),
                        nameOrPath);
  } catch (const Error &error) {
    return llvm::createStringError(llvm::Twine(error.what()));
  }
}

} // namespace tpo
