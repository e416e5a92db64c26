// How the ranks of a job prove to each other that they belong to it.
#pragma once

#include "support/Posix.h"

#include <optional>

namespace tpo::selftest {

/// $TPO_SELFTEST_SECRET, or else a file in the user's cache folder that only they can read. Throws
/// `Error` if there is neither, unless `mayCreate` lets it make the file.
std::string findSecret(bool mayCreate);

/// Rank 0's half. Returns the rank of a guest that knows `key`, which never crosses the socket.
std::optional<int> admitGuest(const Descriptor &socket, const std::string &key);

/// The other half. Returns whether each side has shown the other that it knows `key`.
bool proveRank(const Descriptor &socket, const std::string &key, int rank);

} // namespace tpo::selftest
