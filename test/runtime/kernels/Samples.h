// Launches to try a kernel on.
#pragma once

#include "plan/Plan.h"

namespace tpo::test {

/// One launch, alone in a bf16 plan. Operand i is argument i or weight i, so no two share memory.
struct Sample {
  [[nodiscard]] const plan::Function &function() const { return plan.functions[0]; }
  [[nodiscard]] const plan::Variant &variant() const { return function().variants[0]; }
  [[nodiscard]] const plan::Step &step() const { return variant().steps[0]; }
  [[nodiscard]] const plan::Launch &launch() const {
    return std::get<plan::Launch>(step().operation);
  }

  /// Its `model` says where the launch comes from.
  plan::Plan plan;
};

/// Those that can be guessed from the descriptor alone, and that its rules accept.
std::vector<Sample> guessSamples(const plan::Kernel &kernel);
/// One for each way in which the example plans launch it.
std::vector<Sample> findSamples(const plan::Kernel &kernel);

} // namespace tpo::test
