#include "executor/trial/Verdict.h"

#include "plan/serial/SerialPlan.h"
#include "support/Cache.h"
#include "support/Error.h"

#include <cmath>
#include <set>

namespace tpo::runtime {
namespace {

using Outcome = TrialRange::Outcome;

constexpr std::string_view withoutFlowHeading = "without the flow\n";

/// Small batches often lose a little, with no fault of the machine's.
bool blamesLink(const TrialRange &range) {
  constexpr double farSlower = 1.1;
  return range.outcome == Outcome::Slower && range.point.timeRatio() > farSlower;
}

bool isUntried(const TrialRange &range) {
  return range.outcome != Outcome::AlreadySerial && range.point.tokens == 0;
}

bool fallsBack(const TrialRange &range) {
  return range.outcome != Outcome::AlreadySerial && range.outcome != Outcome::Kept;
}

/// The last token count of each range over which the plan runs the same steps.
std::set<int64_t> rangeEndsOf(const plan::Plan &plan) {
  std::set<int64_t> ends;
  for (const plan::Function &function : plan.functions)
    for (const plan::Variant &variant : function.variants)
      ends.insert(variant.maxTokens);
  for (const plan::Plan &flow : plan.flows) {
    for (const plan::Range served : flow.servedTokens) {
      ends.erase(ends.lower_bound(served.begin), ends.lower_bound(served.end()));
      ends.insert({served.begin - 1, served.end() - 1});
      for (const int64_t end : rangeEndsOf(flow))
        if (served.contains(end))
          ends.insert(end);
    }
  }
  ends.erase(0);
  return ends;
}

bool isSerialAt(const plan::Plan &plan, int64_t tokens) {
  for (const plan::Plan &flow : plan.flows)
    for (const plan::Range served : flow.servedTokens)
      if (served.contains(tokens))
        return false;
  return std::ranges::all_of(plan.functions, [&](const plan::Function &function) {
    return plan::isSerial(function.variants[function.variantIndexFor(tokens)]);
  });
}

/// Times both ends of a range, and looks for the count at which the faster schedule changes.
class RangeJudge {
public:
  RangeJudge(const std::function<TrialPoint(int64_t)> &measure, std::vector<TrialRange> &ranges)
      : measure(measure), ranges(ranges) {}

  void judge(int64_t first, int64_t last) {
    // Most ranges end on whole tiles and even shards, and so begin on neither.
    const TrialPoint high = at(last);
    divide(first == last ? high : at(first), high, /*cutsLeft=*/8);
  }

  std::optional<TrialPoint> wrong;

private:
  TrialPoint at(int64_t tokens) {
    const TrialPoint point = wrong ? *wrong : measure(tokens);
    if (!point.doResultsAgree)
      wrong = point;
    return point;
  }

  void divide(const TrialPoint &low, const TrialPoint &high, int cutsLeft) {
    // Closer times than this are a matter of chance.
    constexpr double noise = 0.01;
    const double best = std::min(low.timeRatio(), high.timeRatio());
    const double worst = std::max(low.timeRatio(), high.timeRatio());
    constexpr double worthFinding = 0.02;
    if (best < 1 - worthFinding && worst > 1 + noise && cutsLeft > 0 &&
        high.tokens - low.tokens > 1) {
      const TrialPoint middle = at(std::clamp<int64_t>(
          std::llround(std::sqrt(low.tokens * high.tokens)), low.tokens + 1, high.tokens - 1));
      divide(low, middle, cutsLeft - 1);
      divide(middle, high, cutsLeft - 1);
      return;
    }
    const bool isKept = worst <= 1 + noise && best * worst < 1;
    ranges.push_back({high.tokens, isKept ? Outcome::Kept : Outcome::Slower,
                      isKept || high.timeRatio() > 1 ? high : low});
  }

  const std::function<TrialPoint(int64_t)> &measure;
  std::vector<TrialRange> &ranges;
};

std::string describeOutcome(const TrialRange &range) {
  const TrialPoint &point = range.point;
  const std::string times =
      concat(std::llround(point.plannedMicros), " us against serial's ",
             std::llround(point.serialMicros), " us at ", point.tokens, " tokens");
  switch (range.outcome) {
  case Outcome::AlreadySerial:
    return "serial, as planned";
  case Outcome::Kept:
    if (point.tokens == 0)
      return "as planned, with no memory for a trial";
    return point.serialMicros > 0 ? "as planned, in " + times
                                  : "as planned, with the results of serial; not timed";
  case Outcome::Slower:
    return "serial, since the plan's schedule takes " + times;
  case Outcome::Wrong:
    return concat("serial, since the plan's schedule gives other results at ", point.tokens,
                  " tokens");
  case Outcome::Untried:
    break;
  }
  return "serial, with no memory for a trial";
}

} // namespace

TrialVerdict TrialVerdict::reach(const plan::Plan &plan, int64_t mostTokens,
                                 const std::function<TrialPoint(int64_t)> &measure) {
  TrialVerdict verdict;
  std::vector<TrialRange> &ranges = verdict.ranges;
  RangeJudge judge(measure, ranges);
  const Outcome beyond = isScheduleFixed(plan) ? Outcome::Kept : Outcome::Untried;
  int64_t first = 1;
  for (const int64_t last : rangeEndsOf(plan)) {
    if (isSerialAt(plan, last)) {
      ranges.push_back({last, Outcome::AlreadySerial});
    } else {
      if (first <= mostTokens)
        judge.judge(first, std::min(last, mostTokens));
      if (last > mostTokens)
        ranges.push_back({last, beyond});
    }
    if (judge.wrong)
      return {{{plan.maxTokens, Outcome::Wrong, *judge.wrong}}};
    first = last + 1;
  }
  return verdict;
}

TrialVerdict TrialVerdict::fromText(const std::string &text) {
  TrialVerdict verdict;
  std::istringstream lines(text);
  TrialRange range;
  for (int outcome = 0; lines >> range.upToTokens >> outcome >> range.point.tokens >>
                        range.point.plannedMicros >> range.point.serialMicros;) {
    range.outcome = static_cast<Outcome>(outcome);
    verdict.ranges.push_back(range);
  }
  return verdict;
}

std::string TrialVerdict::toText() const {
  std::string text;
  for (const auto &[upToTokens, outcome, point] : ranges)
    text += concat(upToTokens, " ", static_cast<int>(outcome), " ", point.tokens, " ",
                   point.plannedMicros, " ", point.serialMicros, "\n");
  return text;
}

bool TrialVerdict::fallsBackAt(int64_t tokens) const {
  const auto range = std::ranges::lower_bound(ranges, tokens, {}, &TrialRange::upToTokens);
  return range != ranges.end() && fallsBack(*range);
}

bool TrialVerdict::everFallsBack() const { return std::ranges::any_of(ranges, fallsBack); }

bool TrialVerdict::isWrong() const {
  return !ranges.empty() && ranges.back().outcome == Outcome::Wrong;
}

std::string TrialVerdict::report() const {
  std::string text;
  int64_t first = 1;
  for (auto range = ranges.begin(); range != ranges.end(); ++range)
    if (range + 1 == ranges.end() || range[1].outcome != range->outcome ||
        isUntried(range[1]) != isUntried(*range)) {
      text += concat(text.empty() ? "" : "\n", first, "-", range->upToTokens,
                     " tokens: ", describeOutcome(*range));
      first = range->upToTokens + 1;
    }
  return text;
}

std::string TrialVerdict::warning() const {
  if (ranges.empty())
    return "";
  const TrialRange &largest = ranges.back();
  const std::string again =
      concat("; to try again, delete '", cacheFolder("trials").string(), "' on rank 0's host");
  if (isWrong())
    return concat("in a trial, the overlapped schedule gave other results than the serial one at ",
                  largest.point.tokens, " tokens, so only the serial one will run; the link may ",
                  "lose or reorder writes, so run tpo-selftest, and check ACS and the IOMMU",
                  again);
  if (const auto untried = std::ranges::find_if(ranges, isUntried); untried != ranges.end())
    return concat("the GPU had no memory to try the overlapped schedule above ",
                  untried == ranges.begin() ? 0 : untried[-1].upToTokens, " tokens, so there ",
                  fallsBack(*untried) ? "the serial one will run" : "it will run untried",
                  "; make the executable before memory fills up, or turn the trial off", again);
  if (blamesLink(largest))
    return concat("the largest batches will run ", describeOutcome(largest),
                  "; the link is far below its profile, so measure one with tpo-selftest", again);
  return "";
}

TrialResult TrialResult::fromText(const std::string &text) {
  const size_t second = text.find(withoutFlowHeading);
  return {TrialVerdict::fromText(text),
          TrialVerdict::fromText(
              second == std::string::npos ? "" : text.substr(second + withoutFlowHeading.size()))};
}

std::string TrialResult::toText() const {
  return concat(verdict.toText(), withoutFlowHeading, withoutFlow.toText());
}

} // namespace tpo::runtime
