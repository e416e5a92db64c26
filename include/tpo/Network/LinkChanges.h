#pragma once

#include "tpo/Network/Topology.h"

namespace tpo::network {

/// How a user's network differs from a profile's.
struct LinkChanges {
  std::optional<double> lineGigabytesPerSecond;
  std::optional<Nics::Kind> kind;
  std::optional<int64_t> nicsPerHost;
  std::optional<int64_t> mtuBytes;
  std::optional<int64_t> overlayBytes;

  [[nodiscard]] Topology applyTo(Topology topology) const;

  bool operator==(const LinkChanges &) const = default;
};

} // namespace tpo::network
