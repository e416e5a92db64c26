#pragma once

#include "harness/Session.h"
#include "harness/files/ResultFiles.h"
#include "harness/run/Options.h"

#include <iosfwd>

namespace tpo::run {

/// What a run found, for a person or as JSON.
class Report {
public:
  Report(const plan::Plan &plan, const Options &options, const harness::Session &session)
      : plan(plan), options(options), session(session) {}

  /// Either every batch has a verdict, or none has. Likewise a loss.
  void add(const harness::Batch &batch, std::optional<harness::Loss> loss,
           std::optional<harness::Verdict> verdict);
  /// The check of the gradients once all batches have added to them.
  void addAccumulation(const harness::Verdict &verdict);

  /// Describes the first batch that failed its check.
  [[nodiscard]] std::optional<std::string> mismatch() const;
  void printText(std::ostream &out) const;
  void printJson(std::ostream &out) const;

private:
  struct Row {
    size_t sequences = 0;
    int64_t tokens = 0;
    std::optional<harness::Loss> loss;
    std::optional<harness::Verdict> verdict;
  };

  void printFindings(std::ostream &out) const;
  void printTable(std::ostream &out) const;

  const plan::Plan &plan;
  const Options &options;
  const harness::Session &session;
  std::vector<Row> rows;
  int64_t tokens = 0;
  std::optional<harness::Loss> totalLoss;
  std::optional<harness::Verdict> accumulation;
  /// The worst of every measure.
  std::optional<harness::Verdict> overall;
};

} // namespace tpo::run
