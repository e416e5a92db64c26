#pragma once

#include "tpo/tpo.h"
#include "transport/LinkTest.h"

#include <chrono>
#include <functional>

namespace tpo::runtime {

/// See tpo_group_info_t.
struct LinkReport {
  tpo_transport_t transport = TPO_TRANSPORT_PEER;
  int ranksOnDevice = 1;
  LinkTest linkTest;
  std::string text;
};

struct Connection {
  std::shared_ptr<Device> device;
  std::unique_ptr<Transport> transport;
  LinkReport report;
};

/// How long a rank waits for a peer.
std::chrono::milliseconds deadlineOf(const tpo_group_options_t &options);

/// Joins a group by the first transport that the options allow and that passes the link test.
///
/// Every rank calls this together. If anything fails on one rank, `createDevice` included, it
/// throws on all of them.
Connection connectGroup(const tpo_group_options_t &options,
                        const std::function<std::shared_ptr<Device>()> &createDevice);

} // namespace tpo::runtime
