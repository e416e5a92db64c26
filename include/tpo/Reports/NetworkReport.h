#pragma once

#include "tpo/Network/Diagnosis.h"
#include "tpo/Network/LinkChanges.h"
#include "tpo/Network/NcclLog.h"

#include "llvm/Support/JSON.h"

namespace tpo {

/// What `tpo network` says about one transfer.
struct NetworkReport {
  std::string clusterName;
  network::Topology topology;
  network::Transfer transfer;
  /// An algorithm bandwidth, however it was given.
  std::optional<double> measuredGigabytesPerSecond;
  /// How the measurement was read.
  std::string assumption;
  network::Evidence evidence;
  /// About the log and the group.
  std::vector<std::string> notes;

  /// Takes the group's `nodes` as hosts, and notes it where NVLink joins several into one node.
  void joinHosts();
  void print(llvm::raw_ostream &out) const;
  [[nodiscard]] llvm::json::Object toJson() const;
};

/// Judges the peak of the one test in an nccl-tests log that fits `hints`. Without a `clusterName`,
/// the profile is that of the log's GPU. Throws `Error`.
NetworkReport reportOnLog(const std::string &path, const network::LogHints &hints,
                          const std::string &clusterName, const network::LinkChanges &changes);

/// "16 ranks on 2 nodes"
std::string describe(const network::Group &group);
/// The links that `group` uses, in words.
std::string describeLinks(const network::Topology &topology, const network::Group &group);
/// A sentence that names the flags which change those links.
const char *describeLinkFlags(const network::Group &group);

} // namespace tpo
