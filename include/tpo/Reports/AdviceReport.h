#pragma once

#include "tpo/Advisor/Advice.h"
#include "tpo/Advisor/Request.h"

#include "llvm/Support/JSON.h"

namespace tpo {

struct AdviceReport {
  const advisor::JobRequest &request;
  advisor::Advice advice;
  std::optional<double> measuredMicros;
  /// Empty unless it was asked for.
  std::vector<advisor::SweepPoint> sweep;

  /// The sentences above the tables, one a line.
  void printVerdict(llvm::raw_ostream &out) const;
  void print(llvm::raw_ostream &out) const;
  [[nodiscard]] llvm::json::Object toJson() const;
};

/// The keys that `advise` gives for its job, and `search` for each layout.
llvm::json::Object layoutToJson(const advisor::JobRequest &request, const advisor::Recipe &recipe,
                                const advisor::Estimate &estimate);

/// Those, and the job with its breakdowns: all but the verdict.
llvm::json::Object stepToJson(const advisor::JobRequest &request,
                              const advisor::Estimate &estimate);

/// The flags that give `recipe` when they follow those of the request, such as "--tp 4 --mbs 2".
std::string flagsFor(const advisor::JobRequest &request, const advisor::Recipe &recipe);

/// "12.5", or for a mixture of experts "9.32 to 16.8"
std::string formatDays(const advisor::JobRequest &request, const advisor::Estimate &estimate);

/// Tokens a second on each GPU, as in "2,600"
std::string formatPace(const advisor::Job &job, const advisor::Estimate &estimate);

/// Why free TP transfers would gain nothing at some of the points; empty if they always gain.
std::string describeHostLimit(const advisor::Job &job, llvm::ArrayRef<advisor::SweepPoint> points);

/// Those that are not zero, largest first.
std::vector<advisor::Part> ranked(std::vector<advisor::Part> parts);

/// "74.3 GiB"
std::string formatGibibytes(double bytes);

inline double gibibytes(double bytes) { return bytes / (1 << 30); }

} // namespace tpo
