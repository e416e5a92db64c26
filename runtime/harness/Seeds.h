#pragma once

#include "harness/backend/Tasks.h"

#include <map>
#include <set>

namespace tpo::harness {

/// Random weights and inputs for the whole model, by name. Their sizes keep activations near 1, so
/// that no op's share of a result is lost in rounding.
class Seeds {
public:
  Seeds(const plan::Plan &plan, uint64_t seed);

  /// `columns` is the whole parameter's count.
  [[nodiscard]] RandomTensor parameter(const std::string &name, int64_t columns) const;
  [[nodiscard]] RandomTensor input(const std::string &name, int64_t batchNumber) const;
  /// Within the model's vocabulary, but for some labels that are ignored; or among its experts.
  [[nodiscard]] std::vector<int32_t> ids(const std::string &name, int64_t batchNumber,
                                         int64_t count) const;
  [[nodiscard]] bool areLabels(const std::string &name) const { return labelInputs.contains(name); }
  [[nodiscard]] bool isRouting(const std::string &name) const { return routings.contains(name); }

private:
  [[nodiscard]] uint64_t keyOf(const std::string &name) const;

  uint64_t seed;
  int64_t vocabulary;
  std::set<std::string> normWeights;
  std::set<std::string> labelInputs;
  std::map<std::string, int64_t> routings;
};

} // namespace tpo::harness
