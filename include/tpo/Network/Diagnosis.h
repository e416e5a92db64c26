// Whether a measured bandwidth fills the link, and what to do about it.
#pragma once

#include "tpo/Network/Model.h"
#include "tpo/Network/NcclLog.h"

namespace tpo::network {

enum class Verdict { BelowLinkLimit, AtLinkLimit, AboveLinkLimit };

/// A way to put fewer bytes on the full link.
struct Remedy {
  std::string action;
  /// The traffic afterwards, as a share of today's.
  double trafficShare = 1;
};

struct Cause {
  std::string name;
  /// What tells it from the others.
  std::string check;
};

struct Diagnosis {
  Verdict verdict = Verdict::AtLinkLimit;
  LinkClass bottleneck = LinkClass::IntraNode;
  Algorithm algorithm = Algorithm::Ring;
  /// The algorithm bandwidth at which the bottleneck is never idle.
  double limitGigabytesPerSecond = 0;
  /// The measurement is near the time that `estimate` gives.
  bool matchesProfile = false;
  /// It is about what NCCL reaches on such links when they work, or more.
  bool isHealthy = false;
  /// It fills the link only as a ring, and this algorithm would be faster.
  std::optional<Algorithm> betterAlgorithm;
  /// At the limit.
  std::vector<Remedy> remedies;
  /// Below or above it; the likeliest first.
  std::vector<Cause> causes;
};

/// How many times its rate a link within a node could carry at most. That rate is an estimate of
/// what NCCL reaches, and the line rate is higher.
double headroomOf(const NodeLink &link);

/// Judges a measured algorithm bandwidth. Between nodes it goes by the links alone, as a curve or
/// an efficiency may have been measured with the same fault.
Diagnosis diagnose(const Topology &topology, const Transfer &transfer, double gigabytesPerSecond,
                   const Evidence &evidence = {});

const char *toString(Verdict verdict);

} // namespace tpo::network
