#pragma once

#include <map>
#include <optional>
#include <string>

namespace tpo::runtime {

/// The NCCL_* variables as NCCL will see them, whether or not it has started: the environment's,
/// then those of $NCCL_CONF_FILE or ~/.nccl.conf, then those of /etc/nccl.conf.
std::map<std::string, std::string> readNcclSettings();

/// One of those.
std::optional<std::string> readNcclSetting(const std::string &name);

/// Stands for all that can change the speed of a transfer, and for none that differ from run to
/// run.
uint64_t digestNcclSettings();

} // namespace tpo::runtime
