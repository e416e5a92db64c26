#pragma once

#include <string>
#include <vector>

namespace tpo::selftest {

constexpr int layers = 2;

struct PlanRequest {
  /// Empty for one that is small enough for a CPU.
  std::string model;
  /// Empty for the profile of `gpu`.
  std::string cluster;
  std::string gpu;
  /// As `tpo compile --links` takes them.
  std::string links;
  int tp = 0;
  int64_t maxTokens = 0;
};

/// Runs the `tpo` beside this program, once for each strategy and all at once. Returns the plans'
/// texts. Throws `Error` with the compiler's message.
std::vector<std::string> compilePlans(const PlanRequest &request,
                                      const std::vector<std::string> &strategies);

} // namespace tpo::selftest
