// Rates and sizes as people write them. Bits and bytes differ by one letter's case, so a spelling
// that could mean either is refused.
#pragma once

#include <string>
#include <string_view>

namespace tpo::network {

/// Reads "2.5Gbit/s", "400 Gbps", "10Gb/s", "50GB/s" or "3GiB/s" as GB/s. Throws `Error`, in which
/// `what` names the flag or the key.
double parseRate(std::string_view text, std::string_view what);

/// Reads "256MiB", "1.5GB", "4096", or nccl-tests' "256M", which is binary. Throws `Error`.
double parseBytes(std::string_view text, std::string_view what);

/// Three significant digits, and no exponent: "0.172", "58.5", "1370".
std::string formatFigure(double value);
/// "0.172 GB/s (1.37 Gbit/s)"
std::string formatRate(double gigabytesPerSecond);
/// "58.5 MB"
std::string formatDecimalBytes(double bytes);

/// Microseconds to move `bytes` at a rate in GB/s, and the reverse.
inline double microsToMove(double bytes, double gigabytesPerSecond) {
  return bytes / (gigabytesPerSecond * 1e3);
}
inline double rateOf(double bytes, double micros) { return bytes / (micros * 1e3); }

} // namespace tpo::network
