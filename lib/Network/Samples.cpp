#include "tpo/Network/NcclLog.h"

#include <algorithm>
#include <cmath>

namespace tpo::network {

constexpr double stepsPerOctave = 8;

void Samples::add(CurvePoint point) {
  Sum &sum = steps[std::llround(std::log2(point.bytes) * stepsPerOctave)];
  sum = {sum.bytes + point.bytes, sum.micros + point.micros, sum.count + 1};
}

void Samples::add(const Samples &other) {
  for (const auto &[step, added] : other.steps) {
    Sum &sum = steps[step];
    sum = {sum.bytes + added.bytes, sum.micros + added.micros, sum.count + added.count};
  }
}

std::vector<CurvePoint> Samples::points() const {
  std::vector<CurvePoint> means;
  means.reserve(steps.size());
  for (const auto &[step, sum] : steps)
    means.push_back({std::round(sum.bytes / sum.count), sum.micros / sum.count});
  return means;
}

CurvePoint MeasuredTest::peak() const {
  return std::ranges::max(samples.points(), {},
                          [](const CurvePoint &point) { return point.bytes / point.micros; });
}

} // namespace tpo::network
