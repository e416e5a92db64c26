#include "harness/Seeds.h"

#include <numbers>

namespace tpo::harness {
namespace {

/// The radius at which uniform numbers have variance 1.
constexpr float unitRadius = std::numbers::sqrt3_v<float>;
constexpr float normWeightRadius = 0.25F;
constexpr float biasRadius = 0.5F;

std::set<plan::WeightIndex> normWeightsOf(const plan::Function &function) {
  std::set<plan::WeightIndex> weights;
  const auto note = [&](const std::optional<plan::RmsNorm> &norm) {
    if (norm)
      weights.insert(norm->weight);
  };
  for (const plan::Step &step : function.variants.front().steps) {
    if (const auto *combine = std::get_if<plan::Combine>(&step.operation))
      note(combine->norm);
    if (const auto *heads = std::get_if<plan::Heads>(&step.operation))
      for (const plan::Heads::Section &section : heads->sections)
        note(section.norm);
  }
  return weights;
}

} // namespace

Seeds::Seeds(const plan::Plan &plan, uint64_t seed) : seed(seed) {
  for (const plan::Call &call : plan.calls) {
    for (const plan::WeightIndex index : normWeightsOf(plan.functions[call.function])) {
      const std::vector<std::string> &names = plan.weights[call.weights[index]].names;
      normWeights.insert(names.begin(), names.end());
    }
  }
}

uint64_t Seeds::keyOf(const std::string &name) const {
  uint64_t key = hash(seed, name.size());
  for (const unsigned char letter : name)
    key = hash(key, letter);
  return key;
}

RandomTensor Seeds::parameter(const std::string &name, int64_t columns) const {
  if (normWeights.contains(name))
    return {keyOf(name), 1, normWeightRadius};
  if (columns == 1)
    return {keyOf(name), 0, biasRadius};
  return {keyOf(name), 0, unitRadius / std::sqrt(static_cast<float>(columns))};
}

RandomTensor Seeds::input(const std::string &name, int64_t batchNumber) const {
  return {hash(keyOf(name), batchNumber), 0, unitRadius};
}

} // namespace tpo::harness
