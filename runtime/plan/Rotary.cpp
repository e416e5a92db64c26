#include "plan/Rotary.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace tpo::plan {
namespace {

constexpr double fullTurn = 2 * std::numbers::pi;

double ramp(double value, double low, double high) {
  return std::clamp((value - low) / (high - low), 0.0, 1.0);
}

double yarnShare(const RotaryScaling &scaling, double base, int64_t headDim, size_t pair) {
  const auto width = static_cast<double>(headDim);
  const auto pairThatTurns = [&](double turns) {
    return width * std::log(static_cast<double>(scaling.originalPositions) / (turns * fullTurn)) /
           (2 * std::log(base));
  };
  double first = pairThatTurns(scaling.betaFast);
  double last = pairThatTurns(scaling.betaSlow);
  if (scaling.truncates) {
    first = std::floor(first);
    last = std::ceil(last);
  }
  first = std::max(first, 0.0);
  last = std::min(last, width - 1);
  return ramp(static_cast<double>(pair), first, first == last ? last + 0.001 : last);
}

/// From 0 for a pair that keeps its frequency, to 1 for a pair that is slowed by the whole factor.
double slowedShare(const RotaryScaling &scaling, double base, int64_t headDim, size_t pair,
                   double frequency) {
  switch (scaling.kind) {
  case RotaryScaling::Kind::None:
  case RotaryScaling::Kind::Listed:
    break;
  case RotaryScaling::Kind::Linear:
    return 1;
  case RotaryScaling::Kind::Llama3:
    return 1 - ramp(static_cast<double>(scaling.originalPositions) * frequency / fullTurn,
                    scaling.lowFreqFactor, scaling.highFreqFactor);
  case RotaryScaling::Kind::Yarn:
    return yarnShare(scaling, base, headDim, pair);
  }
  return 0;
}

} // namespace

std::vector<float> rotaryFrequencies(double base, int64_t headDim, const RotaryScaling &scaling) {
  if (scaling.kind == RotaryScaling::Kind::Listed)
    return {scaling.frequencies.begin(), scaling.frequencies.end()};
  std::vector<float> frequencies(headDim / 2);
  for (size_t pair = 0; pair < frequencies.size(); ++pair) {
    const float exponent = static_cast<float>(2 * pair) / static_cast<float>(headDim);
    const double plain = 1.0F / static_cast<float>(std::pow(base, exponent));
    const double slowed = slowedShare(scaling, base, headDim, pair, plain);
    frequencies[pair] = static_cast<float>(plain * (1 - slowed + (slowed / scaling.factor)));
  }
  return frequencies;
}

} // namespace tpo::plan
