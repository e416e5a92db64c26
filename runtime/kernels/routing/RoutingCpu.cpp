#include "device/cpu/Context.h"
#include "kernels/routing/Routing.h"
#include "plan/Plan.h"

#include <cmath>
#include <numeric>

namespace tpo::kernels {

using namespace cpu;

namespace {

using Choices = std::span<const int32_t>;

Choices choicesAt(const Matrix &routing, int64_t row) {
  return {static_cast<const int32_t *>(routing.data) + (row * routing.pitch),
          static_cast<size_t>(routing.columns)};
}

/// One token's softmax. It is NaN throughout if a logit is, or if a choice is out of range.
class RouterSoftmax {
public:
  RouterSoftmax(std::span<const float> logits, Choices choices, bool isOverChoices)
      : logits(logits) {
    if (std::ranges::any_of(logits, [](float logit) { return std::isnan(logit); }) ||
        std::ranges::any_of(choices, [&](int32_t expert) { return !holds(expert); }))
      return;
    const size_t count = isOverChoices ? choices.size() : logits.size();
    const auto member = [&](size_t index) {
      return logits[isOverChoices ? choices[index] : index];
    };
    for (size_t index = 0; index < count; ++index)
      largest = std::max(largest, member(index));
    sum = 0;
    for (size_t index = 0; index < count; ++index)
      sum += std::exp(member(index) - largest);
  }

  [[nodiscard]] bool isNaN() const { return std::isnan(sum); }
  float operator[](int64_t expert) const {
    return isNaN() ? NAN : std::exp(logits[expert] - largest) / sum;
  }

private:
  [[nodiscard]] bool holds(int32_t expert) const {
    return expert >= 0 && expert < std::ssize(logits);
  }

  std::span<const float> logits;
  float largest = -INFINITY;
  float sum = NAN;
};

void sumLoadColumns(const Matrix &load, int64_t rows, std::span<double> sums) {
  std::ranges::fill(sums, 0);
  for (int64_t row = 0; row < rows; ++row)
    std::ranges::transform(sums, std::span(floatsAt(load, row), sums.size()), sums.begin(),
                           std::plus());
}

double countLabelled(const Arguments &args, BufferOperand labels) {
  const std::span all(args.data<int32_t>(labels), args.rows);
  return static_cast<double>(args.rows - std::ranges::count(all, plan::ignoredLabel));
}

float gateOf(Context &context, const Matrix &logit, int64_t row) {
  return 1 / (1 + std::exp(-context.factors.load(logit, row).front()));
}

} // namespace

Launcher TopK::prepare(Context &context, const Arguments &shapes) const {
  return [this, &context,
          order = std::vector<int32_t>(shapes[logits].columns)](const Arguments &args) mutable {
    const Matrix &chosen = args[routing];
    for (int64_t row = 0; row < args.rows; ++row) {
      const std::span<const float> values = context.operand.load(args[logits], row);
      const auto rankOf = [&](int32_t expert) {
        const bool isNumber = !std::isnan(values[expert]);
        return std::tuple(isNumber, isNumber ? -values[expert] : 0, expert);
      };
      std::iota(order.begin(), order.end(), 0);
      std::ranges::partial_sort(order, order.begin() + chosen.columns, {}, rankOf);
      std::copy_n(order.begin(), chosen.columns,
                  args.data<int32_t>(routing) + (row * chosen.pitch));
    }
  };
}

Launcher RoutingWeights::prepare(Context &context, const Arguments &shapes) const {
  return [this, &context,
          weights = std::vector<float>(shapes[routing].columns)](const Arguments &args) mutable {
    for (int64_t row = 0; row < args.rows; ++row) {
      const Choices choices = choicesAt(args[routing], row);
      const RouterSoftmax softmax(context.operand.load(args[logits], row), choices,
                                  args[normalizes]);
      std::ranges::transform(choices, weights.begin(),
                             [&](int32_t expert) { return softmax[expert]; });
      context.elements.store(weights, context.elements.at(args[output], row));
    }
  };
}

Launcher RoutingWeightsGrad::prepare(Context &context, const Arguments &shapes) const {
  return [this, &context,
          grad = std::vector<float>(shapes[logits].columns)](const Arguments &args) mutable {
    const bool isOverChoices = args[normalizes];
    for (int64_t row = 0; row < args.rows; ++row) {
      const Choices choices = choicesAt(args[routing], row);
      const RouterSoftmax softmax(context.operand.load(args[logits], row), choices, isOverChoices);
      const std::span<const float> given = context.factors.load(args[outputGrad], row);
      float mean = 0;
      for (size_t slot = 0; slot < choices.size(); ++slot)
        mean += softmax[choices[slot]] * given[slot];
      for (int64_t expert = 0; expert < std::ssize(grad); ++expert)
        grad[expert] = isOverChoices && !softmax.isNaN() ? 0 : -softmax[expert] * mean;
      for (size_t slot = 0; slot < choices.size() && !softmax.isNaN(); ++slot)
        grad[choices[slot]] += softmax[choices[slot]] * (given[slot] - (isOverChoices ? mean : 0));
      context.elements.store(grad, context.elements.at(args[logitsGrad], row));
    }
  };
}

Launcher RouterLoad::prepare(Context &context, const Arguments & /*shapes*/) const {
  return [this, &context](const Arguments &args) {
    const int64_t experts = args[logits].columns;
    for (int64_t row = 0; row < args.rows; ++row) {
      const Choices choices = choicesAt(args[routing], row);
      const RouterSoftmax softmax(context.operand.load(args[logits], row), choices, false);
      float *const result = floatsAt(args[load], row);
      for (int64_t expert = 0; expert < experts; ++expert) {
        result[expert] = softmax[expert];
        result[experts + expert] = static_cast<float>(std::ranges::count(choices, expert));
      }
    }
  };
}

Launcher RouterLoadGrad::prepare(Context &context, const Arguments &shapes) const {
  return [this, &context,
          grad = std::vector<float>(shapes[logits].columns)](const Arguments &args) mutable {
    for (int64_t row = 0; row < args.rows; ++row) {
      const RouterSoftmax softmax(context.operand.load(args[logits], row), {}, false);
      const float *const given = floatsAt(args[loadGrad], row);
      float mean = 0;
      for (int64_t expert = 0; expert < std::ssize(grad); ++expert)
        mean += softmax[expert] * given[expert];
      for (int64_t expert = 0; expert < std::ssize(grad); ++expert)
        grad[expert] = softmax[expert] * (given[expert] - mean);
      context.elements.store(grad, context.elements.at(args[logitsGrad], row));
    }
  };
}

Launcher BalanceLoss::prepare(Context & /*context*/, const Arguments &shapes) const {
  return [this, sums = std::vector<double>(shapes[load].columns)](const Arguments &args) mutable {
    sumLoadColumns(args[load], args.rows, sums);
    const auto choices = sums.begin() + (std::ssize(sums) / 2);
    const double labelled = countLabelled(args, labels);
    args.data<float>(totals)[0] = static_cast<float>(
        labelled * factorOf(args) * std::inner_product(sums.begin(), choices, choices, 0.0));
    args.data<float>(totals)[1] = static_cast<float>(labelled);
  };
}

Launcher BalanceLossGrad::prepare(Context & /*context*/, const Arguments &shapes) const {
  return [this, sums = std::vector<double>(shapes[load].columns)](const Arguments &args) mutable {
    sumLoadColumns(args[load], args.rows, sums);
    const int64_t experts = std::ssize(sums) / 2;
    const double factor = *args.data<float>(scale) * countLabelled(args, labels) * factorOf(args);
    for (int64_t row = 0; row < args.rows; ++row) {
      float *const result = floatsAt(args[loadGrad], row);
      for (int64_t expert = 0; expert < experts; ++expert) {
        result[expert] = static_cast<float>(factor * sums[experts + expert]);
        result[experts + expert] = 0;
      }
    }
  };
}

Launcher Gate::prepare(Context &context, const Arguments & /*shapes*/) const {
  return [this, &context](const Arguments &args) {
    for (int64_t row = 0; row < args.rows; ++row) {
      const std::span<float> values = context.result.load(args[input], row);
      scale(values, gateOf(context, args[logit], row));
      context.elements.store(values, context.elements.at(args[output], row));
    }
  };
}

Launcher GateGrad::prepare(Context &context, const Arguments & /*shapes*/) const {
  return [this, &context](const Arguments &args) {
    for (int64_t row = 0; row < args.rows; ++row) {
      const std::span<const float> values = context.operand.load(args[input], row);
      const std::span<const float> given = context.result.load(args[outputGrad], row);
      const float open = gateOf(context, args[logit], row);
      const float grad =
          open * (1 - open) * std::inner_product(values.begin(), values.end(), given.begin(), 0.0F);
      context.elements.store({&grad, 1}, context.elements.at(args[logitGrad], row));
    }
  };
}

} // namespace tpo::kernels
