#include "transport/topology/Topology.h"

#include "transport/nccl/Settings.h"

#include <charconv>
#include <iomanip>
#include <set>
#include <strings.h>

namespace tpo::runtime {
namespace {

const char *describePath(Path path) {
  constexpr std::array names = {"one GPU",
                                "NVLink",
                                "a PCIe switch",
                                "several PCIe switches",
                                "a PCIe host bridge",
                                "the link between CPU sockets",
                                "links that NVML does not show"};
  return names.at(static_cast<size_t>(path));
}

std::optional<int> readWholeNumber(std::string_view digits) {
  int number = 0;
  if (std::from_chars(digits.begin(), digits.end(), number).ec != std::errc())
    return std::nullopt;
  return number;
}

} // namespace

std::string nvmlNameOf(const DeviceId &gpu) {
  std::string name = "GPU";
  for (size_t index = 0; index < gpu.size(); ++index) {
    const bool startsField = index == 0 || (index >= 4 && index <= 10 && index % 2 == 0);
    name += concat(startsField ? "-" : "", std::hex, std::setfill('0'), std::setw(2),
                   unsigned{gpu[index]});
  }
  return name;
}

Path findPath(const Nvml *nvml, const DeviceId &from, const DeviceId &to) {
  if (from == to)
    return Path::SameGpu;
  Nvml::Gpu one = nullptr;
  Nvml::Gpu other = nullptr;
  if (!nvml || nvml->findGpu(nvmlNameOf(from).c_str(), &one) != 0 ||
      nvml->findGpu(nvmlNameOf(to).c_str(), &other) != 0)
    return Path::Unknown;
  if (int status = 0; nvml->getP2pStatus(one, other, Nvml::nvLinkCapability, &status) == 0 &&
                      status == Nvml::isCapable)
    return Path::NvLink;
  int level = 0;
  if (nvml->getCommonAncestor(one, other, &level) != 0)
    return Path::Unknown;
  if (level <= Nvml::severalSwitches)
    return level <= Nvml::oneSwitch ? Path::Switch : Path::Switches;
  return level <= Nvml::oneNumaNode ? Path::HostBridge : Path::Sockets;
}

std::optional<Path> readPeerAccessLimit() {
  if (readWholeNumber(readNcclSetting("NCCL_P2P_DISABLE").value_or("")) == 1)
    return Path::SameGpu;
  const std::string level = readNcclSetting("NCCL_P2P_LEVEL").value_or("");
  using enum Path;
  constexpr std::array<std::pair<const char *, Path>, 7> names = {{{"LOC", SameGpu},
                                                                   {"NVL", NvLink},
                                                                   {"NVB", NvLink},
                                                                   {"PIX", Switch},
                                                                   {"PXB", Switches},
                                                                   {"PHB", HostBridge},
                                                                   {"SYS", Sockets}}};
  for (const auto &[name, path] : names)
    if (strcasecmp(level.c_str(), name) == 0)
      return path;
  constexpr std::array numbered = {SameGpu, Switch, Switches, HostBridge, Sockets};
  if (const std::optional<int> number = readWholeNumber(level); number && *number >= 0)
    return numbered[std::min<size_t>(*number, numbered.size() - 1)];
  return std::nullopt;
}

Topology Topology::find(const Bootstrap &bootstrap, std::span<const Place> places,
                        const Nvml *(*findNvml)()) {
  const Place &here = places[bootstrap.rank];
  Topology own{.limit = readPeerAccessLimit()};
  for (const Place &place : places)
    if (place.host == here.host && place.device != here.device)
      own.furthest = std::max(own.furthest, findPath(findNvml(), here.device, place.device));

  Topology whole;
  for (const Topology &each : bootstrap.allGather(own)) {
    whole.furthest = std::max(whole.furthest, each.furthest);
    if (each.limit)
      whole.limit = std::min(*each.limit, whole.limit.value_or(Path::Unknown));
  }
  std::set<uint64_t> hosts;
  for (const Place &place : places) {
    hosts.insert(place.host);
    whole.ranksPerHost = std::max(
        whole.ranksPerHost, static_cast<int>(std::ranges::count(places, place.host, &Place::host)));
  }
  whole.hosts = static_cast<int>(hosts.size());
  return whole;
}

// Where NVML shows nothing, the link test and the timing decide.
std::optional<std::string> Topology::whyNoPeerAccess() const {
  const Path path = furthest == Path::Unknown ? Path::NvLink : furthest;
  if (path <= limit.value_or(Path::Switches))
    return std::nullopt;
  if (limit)
    return concat("NCCL_P2P_DISABLE or NCCL_P2P_LEVEL forbids it across ", describePath(furthest));
  return concat("some GPUs are joined only by ", describePath(furthest),
                ", across which NCCL avoids it too; NCCL_P2P_LEVEL=SYS allows it");
}

std::string Topology::describe() const {
  std::string within =
      furthest == Path::SameGpu ? "" : concat("GPUs joined by ", describePath(furthest));
  if (hosts == 1)
    return within;
  return concat(hosts, " hosts", within.empty() ? "" : ", with ", within);
}

std::string Topology::linksFlag(bool isOverNccl) const {
  std::string flag;
  const auto add = [&](const auto &...pieces) {
    flag += concat(flag.empty() ? "" : ",", pieces...);
  };
  if (usesNvLink(isOverNccl))
    add("nvlink");
  else if (furthest != Path::SameGpu && furthest != Path::Unknown)
    add("pcie");
  if (isOverNccl)
    add("nccl");
  if (hosts > 1)
    add(ranksPerHost, "-per-node");
  return flag;
}

} // namespace tpo::runtime
