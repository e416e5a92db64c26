// As transformers writes it: a softmax over all experts, then a gather and a division.
#include "kernels/routing/ReferenceRows.h"
#include "kernels/routing/Routing.h"
#include "plan/Graph.h"

#include <cmath>
#include <numeric>

namespace tpo::kernels {
namespace {

using Doubles = std::vector<double>;

int64_t tokensOf(const ReferenceCall &call) { return std::ssize(call.positions); }

Doubles probabilitiesOf(const ReferenceMatrix &logits, int64_t token) {
  const std::span<const float> row = valuesAt(logits, token);
  Doubles result(row.begin(), row.end());
  const double top = *std::ranges::max_element(result);
  double total = 0;
  for (double &value : result)
    total += value = std::exp(value - top);
  for (double &value : result)
    value /= total;
  return result;
}

/// Takes the gradient of `probabilitiesOf`.
void addThroughSoftmax(const ReferenceMatrix &logits, int64_t token, const Doubles &grads) {
  const Doubles probabilities = probabilitiesOf(logits, token);
  const double shared = std::inner_product(grads.begin(), grads.end(), probabilities.begin(), 0.0);
  for (size_t expert = 0; expert < grads.size(); ++expert)
    gradsAt(logits, token)[expert] +=
        static_cast<float>(probabilities[expert] * (grads[expert] - shared));
}

double sumAt(const Doubles &values, const std::vector<int64_t> &indices) {
  double sum = 0;
  for (const int64_t index : indices)
    sum += values[index];
  return sum;
}

/// Over all tokens and layers.
Doubles meanLoadOf(const BalanceLoss &kernel, const ReferenceCall &call) {
  const ReferenceMatrix &load = call[kernel.load];
  Doubles means(load.columns);
  for (size_t index = 0; index < load.values.size(); ++index)
    means[index % means.size()] +=
        load.values[index] / static_cast<double>(tokensOf(call) * call[kernel.layers]);
  return means;
}

double labelledIn(const ReferenceMatrix &labels) {
  return static_cast<double>(
      std::ranges::count_if(labels.values, [](float id) { return id != plan::ignoredLabel; }));
}

double openingOf(double logit) { return 0.5 * (1 + std::tanh(logit / 2)); }

} // namespace

void TopK::evaluate(const ReferenceCall &call) const {
  for (int64_t token = 0; token < tokensOf(call); ++token) {
    const std::span<const float> row = valuesAt(call[logits], token);
    std::vector<size_t> left(row.size());
    std::iota(left.begin(), left.end(), 0);
    for (float &chosen : valuesAt(call[routing], token)) {
      const auto best = std::ranges::max_element(left, [&](size_t lhs, size_t rhs) {
        return row[lhs] < row[rhs] || (std::isnan(row[rhs]) && !std::isnan(row[lhs]));
      });
      chosen = static_cast<float>(*best);
      left.erase(best);
    }
  }
}

void RoutingWeights::evaluate(const ReferenceCall &call) const {
  std::ranges::fill(call[output].values, NAN);
  for (int64_t token = 0; token < tokensOf(call); ++token) {
    const Doubles probabilities = probabilitiesOf(call[logits], token);
    const std::vector<int64_t> experts = expertsOf(call[routing], token, call[logits].columns);
    const double divisor = call[normalizes] ? sumAt(probabilities, experts) : 1;
    for (size_t slot = 0; slot < experts.size(); ++slot)
      valuesAt(call[output], token)[slot] =
          static_cast<float>(probabilities[experts[slot]] / divisor);
  }
}

void RoutingWeights::differentiate(const ReferenceCall &call) const {
  for (int64_t token = 0; token < tokensOf(call); ++token) {
    const Doubles probabilities = probabilitiesOf(call[logits], token);
    const std::vector<int64_t> experts = expertsOf(call[routing], token, call[logits].columns);
    const double divisor = call[normalizes] ? sumAt(probabilities, experts) : 1;
    Doubles grads(probabilities.size(), experts.empty() ? NAN : 0);
    double divisorGrad = 0;
    for (size_t slot = 0; slot < experts.size(); ++slot) {
      const double given = gradsAt(call[output], token)[slot];
      grads[experts[slot]] += given / divisor;
      divisorGrad -= given * probabilities[experts[slot]] / (divisor * divisor);
    }
    for (const int64_t expert : experts)
      grads[expert] += call[normalizes] ? divisorGrad : 0;
    addThroughSoftmax(call[logits], token, grads);
  }
}

void RouterLoad::evaluate(const ReferenceCall &call) const {
  const int64_t count = call[logits].columns;
  for (int64_t token = 0; token < tokensOf(call); ++token) {
    const std::span<float> row = valuesAt(call[load], token);
    const std::vector<int64_t> experts = expertsOf(call[routing], token, count);
    std::ranges::fill(row, experts.empty() ? NAN : 0);
    for (size_t expert = 0; const double probability : probabilitiesOf(call[logits], token))
      row[expert++] += static_cast<float>(probability);
    for (const int64_t expert : experts)
      ++row[count + expert];
  }
}

void RouterLoad::differentiate(const ReferenceCall &call) const {
  for (int64_t token = 0; token < tokensOf(call); ++token) {
    const std::span<const float> grads = gradsAt(call[load], token).first(call[logits].columns);
    addThroughSoftmax(call[logits], token, {grads.begin(), grads.end()});
  }
}

void BalanceLoss::evaluate(const ReferenceCall &call) const {
  const Doubles means = meanLoadOf(*this, call);
  const size_t experts = means.size() / 2;
  double mean = 0;
  for (size_t expert = 0; expert < experts; ++expert)
    mean += static_cast<double>(experts) * means[expert] * means[experts + expert];
  const double labelled = labelledIn(call[labels]);
  call[totals].values[0] = static_cast<float>(call[coefficient] * mean * labelled);
  call[totals].values[1] = static_cast<float>(labelled);
}

void BalanceLoss::differentiate(const ReferenceCall &call) const {
  const Doubles means = meanLoadOf(*this, call);
  const size_t experts = means.size() / 2;
  const double meanGrad = call[totals].grads[0] * call[coefficient] * labelledIn(call[labels]) *
                          static_cast<double>(experts);
  const auto routed = static_cast<double>(tokensOf(call) * call[layers]);
  for (int64_t token = 0; token < tokensOf(call); ++token)
    for (size_t expert = 0; expert < experts; ++expert)
      gradsAt(call[load], token)[expert] +=
          static_cast<float>(meanGrad * means[experts + expert] / routed);
}

void Gate::evaluate(const ReferenceCall &call) const {
  const ReferenceMatrix &given = call[input];
  for (int64_t index = 0; index < std::ssize(given.values); ++index)
    call[output].values[index] = static_cast<float>(
        given.values[index] * openingOf(call[logit].values[index / given.columns]));
}

void Gate::differentiate(const ReferenceCall &call) const {
  const ReferenceMatrix &given = call[input];
  for (int64_t index = 0; index < std::ssize(given.values); ++index) {
    const int64_t token = index / given.columns;
    const double opening = openingOf(call[logit].values[token]);
    const double grad = call[output].grads[index] * opening;
    given.grads[index] += static_cast<float>(grad);
    call[logit].grads[token] += static_cast<float>(grad * given.values[index] * (1 - opening));
  }
}

} // namespace tpo::kernels
