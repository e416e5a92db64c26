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
  /// The algorithm bandwidth at which the bottleneck carries payload at its line rate.
  double limitGigabytesPerSecond = 0;
  /// At the limit.
  std::vector<Remedy> remedies;
  /// Below or above it; the likeliest first.
  std::vector<Cause> causes;
};

/// Judges a measured algorithm bandwidth by the links alone: a curve may have been measured with
/// the same fault.
Diagnosis diagnose(const Topology &topology, const Transfer &transfer, double gigabytesPerSecond,
                   const Evidence &evidence = {});

const char *toString(Verdict verdict);

} // namespace tpo::network
