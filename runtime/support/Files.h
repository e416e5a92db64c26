#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace tpo {

/// Reads a file or a pipe whole, less any UTF-8 byte order mark. `what` names it in messages, as in
/// "plan" or "lengths file". Throws `Error`, also as soon as it has seen more than `maxBytes`.
std::string readTextFile(const std::string &path, int64_t maxBytes, std::string_view what);

/// Replaces the file at `path` in one step, so that a failure leaves what was there. A symbolic
/// link is followed, and a device or a pipe is written in place. Throws `Error`.
void writeFileAtomically(const std::string &path, std::string_view contents);

} // namespace tpo
