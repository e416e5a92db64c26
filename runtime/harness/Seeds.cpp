#include "harness/Seeds.h"

#include "harness/Model.h"

#include <numbers>

namespace tpo::harness {
namespace {

/// The radius at which uniform numbers have variance 1.
constexpr float unitRadius = std::numbers::sqrt3_v<float>;
constexpr float normWeightRadius = 0.25F;
constexpr float biasRadius = 0.5F;
/// One label in this many is ignored.
constexpr uint64_t ignoredPeriod = 8;

} // namespace

Seeds::Seeds(const plan::Plan &plan, uint64_t seed)
    : seed(seed), vocabulary(tokenLimitsOf(plan).vocabulary.value_or(1)),
      normWeights(normWeightsOf(plan)), labelInputs(labelInputsOf(plan)),
      routings(routingInputsOf(plan)) {}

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

std::vector<int32_t> Seeds::ids(const std::string &name, int64_t batchNumber, int64_t count) const {
  const bool mayIgnore = areLabels(name);
  const uint64_t key = input(name, batchNumber).key;
  const int64_t limit = isRouting(name) ? routings.at(name) : vocabulary;
  std::vector<int32_t> values(count);
  for (int64_t token = 0; token < count; ++token) {
    const uint64_t bits = hash(key, token);
    values[token] = mayIgnore && bits % ignoredPeriod == 0
                        ? plan::ignoredLabel
                        : static_cast<int32_t>(bits / ignoredPeriod % limit);
  }
  return values;
}

} // namespace tpo::harness
