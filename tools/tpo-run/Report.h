#pragma once

#include "harness/Session.h"

#include <iosfwd>

namespace tpo::run {

/// What a run found, for a person or as JSON.
class Report {
public:
  Report(const plan::Plan &plan, tpo_device_t device) : plan(plan), device(device) {}

  /// Either every batch has a verdict, or none has.
  void add(const harness::Batch &batch, std::optional<harness::Verdict> verdict);

  /// Describes the first batch that failed its check.
  [[nodiscard]] std::optional<std::string> mismatch() const;
  void printText(std::ostream &out) const;
  void printJson(std::ostream &out) const;

private:
  struct Row {
    size_t sequences = 0;
    int64_t tokens = 0;
    std::optional<harness::Verdict> verdict;
  };

  void printTable(std::ostream &out) const;

  const plan::Plan &plan;
  tpo_device_t device;
  std::vector<Row> rows;
  int64_t tokens = 0;
  /// The worst of every measure.
  std::optional<harness::Verdict> overall;
};

} // namespace tpo::run
