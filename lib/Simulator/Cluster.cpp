#include "tpo/Simulator/Cluster.h"

#include "YamlTree.h"
#include "plan/Files.h"
#include "tpo/Network/Units.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"

#include <cmath>
#include <functional>
#include <iomanip>

namespace tpo {
namespace {

using Kind = YamlNode::Kind;

constexpr int formatVersion = 1;

struct Builtin {
  llvm::StringLiteral name;
  llvm::StringLiteral yaml;
};
constexpr Builtin builtins[] = {
#include "BuiltinClusters.inc"
};

/// Far wider than any real machine: they catch a wrong unit, and keep every time finite.
struct Bounds {
  double least;
  double most;
  bool wholeOnly = false;
};
constexpr Bounds overheadMicros{0, 1e5};
constexpr Bounds rate{1e-3, 1e6};
constexpr Bounds share{1e-3, 1};
constexpr Bounds count{1, 1e7, true};

double readNumber(const YamlNode &node, llvm::StringRef text, Bounds bounds) {
  double value = 0;
  if (!text.empty() && llvm::to_float(text, value) && value >= bounds.least &&
      value <= bounds.most && (!bounds.wholeOnly || value == std::floor(value)))
    return value;
  node.fail("'", node.path, "' cannot be ",
            text.empty() ? "empty or nested" : "'" + text.str() + "'", "; give a ",
            bounds.wholeOnly ? "whole " : "", "number from ", std::setprecision(16), bounds.least,
            " to ", bounds.most);
}

double readNumber(const YamlNode &node, Bounds bounds) {
  return readNumber(node, node.text, bounds);
}

const std::vector<YamlNode> &entriesOf(const YamlNode &node) {
  if (node.kind != Kind::Mapping)
    node.fail(node.path.empty() ? "a profile" : "'" + node.path + "'",
              " must hold keys; write them as 'key: value'");
  return node.children;
}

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
    tiles.push_back({FusedCosts::tileRows, std::llround(readNumber(row.children[0], count)),
                     readNumber(row.children[1], share)});
  return tiles;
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

struct Field {
  llvm::StringRef path;
  std::function<void(const YamlNode &)> read;
  /// In a profile that has no base.
  bool isRequired = true;
};

template <typename Number>
Field number(llvm::StringRef path, Number &target, Bounds bounds, double unit = 1) {
  return {path, [&target, bounds, unit](const YamlNode &node) {
            target = static_cast<Number>(readNumber(node, bounds) * unit);
          }};
}

Field flag(llvm::StringRef path, bool &target) {
  return {path, [&target](const YamlNode &node) {
            if (node.text != "true" && node.text != "false")
              node.fail("'", node.path, "' is not a switch; give true or false");
            target = node.text == "true";
          }};
}

Field optional(Field field) {
  field.isRequired = false;
  return field;
}

std::vector<Field> fieldsOf(Cluster &cluster) {
  const auto readEarlier = [](const YamlNode &) {};
  network::NodeLink &link = cluster.topology.nodeLink;
  network::Nics &nics = cluster.topology.nics;
  const auto curves = [&](llvm::StringRef path, network::Op op) {
    return optional({path, [&cluster, op](const YamlNode &node) {
                       readCurves(node, op, cluster.topology.curves);
                     }});
  };
  return {
      {"version", readEarlier},
      optional({"base", readEarlier}),
      number("gpus_per_node", cluster.topology.gpusPerNode, count),
      number("gpu.sms", cluster.multiprocessors, count),
      number("gpu.memory_gib", cluster.memoryBytes, rate, 1 << 30),
      number("gpu.memory_gb_per_s", cluster.memoryGigabytesPerSecond, rate),
      number("gemm.tflops", cluster.gemm.teraflops, rate),
      number("gemm.launch_us", cluster.gemm.launchMicros, overheadMicros),
      number("gemm.wave_us", cluster.gemm.waveMicros, overheadMicros),
      {"gemm.tiles", [&](const YamlNode &node) { cluster.gemm.tiles = readTiles(node); }},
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
      number("fused.host_us", cluster.fused.hostMicros, overheadMicros),
      number("kernel.memory_efficiency", cluster.kernel.memoryEfficiency, share),
      number("kernel.launch_us", cluster.kernel.launchMicros, overheadMicros),
      number("attention.efficiency", cluster.attention.efficiency, share),
      number("attention.launch_us", cluster.attention.launchMicros, overheadMicros),
      number("attention.sequence_tokens", cluster.attention.sequenceTokens, count),
      number("sync.event_us", cluster.sync.eventMicros, overheadMicros),
      number("sync.signal_us", cluster.sync.signalMicros, overheadMicros),
      number("sync.signal_per_peer_us", cluster.sync.signalPerPeerMicros, overheadMicros),
      number("sync.wait_us", cluster.sync.waitMicros, overheadMicros),
      number("sync.wait_per_peer_us", cluster.sync.waitPerPeerMicros, overheadMicros),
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
      number("peer_copy.gb_per_s", cluster.peerCopy.gigabytesPerSecond, rate),
      number("peer_copy.latency_us", cluster.peerCopy.latencyMicros, overheadMicros),
      number("peer_copy.per_copy_us", cluster.peerCopy.perCopyMicros, overheadMicros),
      optional({"node_link.kind", readEarlier}),
      optional(number("node_link.hop_us", link.hopMicros, overheadMicros)),
      optional(number("node_link.in_switch_efficiency", link.inSwitchEfficiency, {0, 1})),
      optional(number("node_link.in_switch_us", link.inSwitchMicros, overheadMicros)),
      {"network.kind", readEarlier},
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

/// Reads the keys under `section`, and marks each field that it finds as no longer required.
void readSection(const YamlNode &section, std::vector<Field> &fields) {
  const std::string prefix = section.path.empty() ? "" : section.path + ".";
  llvm::SmallSetVector<llvm::StringRef, 16> keys;
  for (const Field &field : fields)
    if (field.path.starts_with(prefix))
      keys.insert(field.path.drop_front(prefix.size()).split('.').first);

  for (const YamlNode &entry : entriesOf(section)) {
    if (!keys.contains(entry.key))
      entry.fail("unknown key '", entry.path, "'; use one of ", llvm::join(keys, ", "));
    const auto field = std::ranges::find(fields, entry.path, &Field::path);
    if (field == fields.end()) {
      readSection(entry, fields);
      continue;
    }
    field->read(entry);
    field->isRequired = false;
  }
}

void checkVersion(const YamlNode &root) {
  const YamlNode *version = root.find("version");
  if (!version)
    root.fail("key 'version' is missing; add 'version: ", formatVersion, "'");
  if (readNumber(*version, count) > formatVersion)
    version->fail("version ", version->text, " is newer than this tpo, which reads version ",
                  formatVersion, "; upgrade tpo");
}

const Builtin *findBuiltin(llvm::StringRef name) {
  const Builtin *found = std::ranges::find_if(
      builtins, [&](const Builtin &builtin) { return builtin.name.equals_insensitive(name); });
  return found == std::end(builtins) ? nullptr : found;
}

Cluster readProfile(llvm::StringRef yaml) {
  const YamlNode root = parseYaml(yaml);
  checkVersion(root);

  Cluster cluster;
  const YamlNode *base = root.find("base");
  if (base) {
    const Builtin *builtin = findBuiltin(base->text);
    if (!builtin)
      base->fail("unknown base '", base->text, "'; use one of ",
                 llvm::join(builtinClusterNames(), ", "));
    cluster = readProfile(builtin->yaml);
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

std::vector<std::string> builtinClusterNames() {
  std::vector<std::string> names;
  for (const Builtin &builtin : builtins)
    names.push_back(builtin.name.str());
  return names;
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
  if (const Builtin *builtin = findBuiltin(nameOrPath))
    return parseCluster(builtin->yaml, builtin->name);
  if (!llvm::sys::fs::exists(nameOrPath))
    return llvm::createStringError("unknown cluster '" + nameOrPath +
                                   "'; give the path of a YAML profile, or one of " +
                                   llvm::join(builtinClusterNames(), ", "));
  try {
    return parseCluster(plan::readTextFile(nameOrPath.str(), maxProfileBytes, "cluster profile"),
                        nameOrPath);
  } catch (const Error &error) {
    return llvm::createStringError(llvm::Twine(error.what()));
  }
}

} // namespace tpo
