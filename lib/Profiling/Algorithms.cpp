#include "tpo/Profiling/Algorithms.h"

#include "plan/Binding.h"

#include <algorithm>
#include <cmath>

namespace tpo::profile {
namespace {

/// Up to this many rows, a GEMM has one row of tiles whatever the algorithm.
constexpr int64_t fewRows = 64;
/// The best of several equals seems this much faster, from noise alone.
constexpr double mostMeanShare = 0.975;
constexpr double mostShare = 1.01;

} // namespace

std::set<GemmFamily> gemmsOf(const plan::Plan &plan) {
  std::set<GemmFamily> families;
  const plan::Window noRows;
  for (const plan::Function &function : plan.functions)
    for (int rank = 0; rank < plan.tp; ++rank) {
      // All variants compute the same products.
      const plan::Binding binding(plan, function, function.variants.back(), noRows, rank);
      for (const plan::Step &step : binding.variant.steps)
        if (traitsOf(step.operation).kind == plan::KernelClass::Gemm) {
          const auto &launch = std::get<plan::Launch>(step.operation);
          const plan::Work work = launch.kernel->workOf(binding, launch);
          // The experts' products are not the library's, and state no shape.
          if (work.inputColumns > 0)
            families.insert({work.gemmKind, work.inputColumns, work.outputColumns, plan.maxTokens});
        }
    }
  return families;
}

std::vector<plan::GemmChoice> rangesOf(const GemmFamily &family) {
  std::vector<plan::GemmChoice> ranges;
  for (int64_t least = 1, most = fewRows / 4; least <= family.mostRows; least = most + 1, most *= 2)
    ranges.push_back({family.kind, family.inputColumns, family.outputColumns, least,
                      std::min(most, family.mostRows)});
  return ranges;
}

std::vector<int64_t> trialRowsOf(const plan::GemmChoice &range) {
  const int64_t third = (range.mostRows - range.leastRows) / 3;
  if (range.mostRows <= fewRows || third < fewRows / 4)
    return {range.mostRows};
  return {range.mostRows - (2 * third), range.mostRows - third, range.mostRows};
}

std::vector<TimedGemmChoice> chooseAlgorithms(const std::vector<AlgorithmSamples> &ranges) {
  std::vector<TimedGemmChoice> choices;
  for (const AlgorithmSamples &samples : ranges) {
    TimedGemmChoice best{samples.range, mostMeanShare};
    for (const auto &[algorithm, micros] : samples.microsByAlgorithm) {
      double mean = 1;
      double worst = 0;
      for (size_t trial = 0; trial < micros.size(); ++trial) {
        const double share = micros[trial] / samples.firstChoiceMicros[trial];
        mean *= std::pow(share, 1.0 / micros.size());
        worst = std::max(worst, share);
      }
      if (worst <= mostShare && mean < best.timeShare) {
        best.choice.algorithm = algorithm;
        best.timeShare = mean;
      }
    }
    if (!best.choice.algorithm.empty())
      choices.push_back(std::move(best));
  }
  return choices;
}

} // namespace tpo::profile
