// In f64, one element at a time, with a tape of slopes in place of the generated derivative.
#include "kernels/map/Map.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace tpo::kernels {
namespace {

struct TapeEntry {
  double value = 0;
  /// By each argument.
  std::array<double, 3> slopes{};
};

/// `isBetter` says whether `a` wins if neither is NaN.
TapeEntry choose(double a, double b, bool isBetter, bool keepsNan, bool isSecondConstant) {
  if (a == b && !isSecondConstant)
    return {a, {0.5, 0.5}};
  const bool takesFirst = std::isunordered(a, b) ? std::isnan(a) == keepsNan : isBetter;
  return takesFirst ? TapeEntry{a, {1, 0}} : TapeEntry{b, {0, 1}};
}

TapeEntry record(scalar::Op op, double a, double b, double c, bool isSecondConstant) {
  using enum scalar::Op;
  switch (op) {
  case Input:
  case Constant:
    break;
  case Neg:
    return {-a, {-1}};
  case Abs:
    return {std::abs(a), {a == 0 ? 0 : std::copysign(1.0, a)}};
  case Floor:
    return {std::floor(a)};
  case RoundEven:
    return {a - std::remainder(a, 1.0)};
  case Sqrt:
    return {std::sqrt(a), {0.5 * std::pow(a, -0.5)}};
  case Rsqrt:
    return {std::pow(a, -0.5), {-0.5 * std::pow(a, -1.5)}};
  case Exp:
    return {std::exp(a), {std::exp(a)}};
  case Expm1:
    return {std::expm1(a), {std::exp(a)}};
  case Log:
    return {std::log(a), {1 / a}};
  case Log1p:
    return {std::log1p(a), {1 / (1 + a)}};
  case Sigmoid:
    return {1 / (1 + std::exp(-a)), {0.5 / (1 + std::cosh(a))}};
  case Tanh:
    return {std::tanh(a), {std::pow(std::cosh(a), -2)}};
  case Erf:
    return {std::erf(a), {2 * std::numbers::inv_sqrtpi * std::exp(-a * a)}};
  case Sin:
    return {std::sin(a), {std::cos(a)}};
  case Cos:
    return {std::cos(a), {-std::sin(a)}};
  case Add:
    return {a + b, {1, 1}};
  case Sub:
    return {a - b, {1, -1}};
  case Mul:
    return {a * b, {b, a}};
  case Div:
    return {a / b, {1 / b, -a / (b * b)}};
  case Pow:
    return {std::pow(a, b),
            {b == 0 ? 0 : b * std::pow(a, b - 1), a == 0 ? 0 : std::pow(a, b) * std::log(a)}};
  case Min:
  case MinNum:
    return choose(a, b, a < b, op == Min, isSecondConstant);
  case Max:
  case MaxNum:
    return choose(a, b, a > b, op == Max, isSecondConstant);
  case Lt:
    return {a < b ? 1.0 : 0.0};
  case Le:
    return {a <= b ? 1.0 : 0.0};
  case Eq:
    return {a == b ? 1.0 : 0.0};
  case Select:
    return a != 0 ? TapeEntry{b, {0, 1, 0}} : TapeEntry{c, {0, 0, 1}};
  }
  return {};
}

/// Calls `visit(element, tape)` for each element of the outputs. A vector repeats in every row.
void forEachTape(const ReferenceCall &call, const scalar::Program &program, const auto &visit) {
  std::vector<TapeEntry> tape(program.nodes.size());
  for (size_t element = 0; element < call[map.y[0]].values.size(); ++element) {
    for (size_t index = 0; index < tape.size(); ++index) {
      const scalar::Node &node = program.nodes[index];
      const std::span<const float> input = call.operands[node.input].values;
      const auto [a, b, c] = node.arguments;
      if (arityOf(node.op) == 0)
        tape[index] = {node.op == scalar::Op::Input ? input[element % input.size()]
                                                    : node.constant};
      else
        tape[index] = record(node.op, tape[a].value, tape[b].value, tape[c].value,
                             program.nodes[b].op == scalar::Op::Constant);
    }
    visit(element, tape);
  }
}

} // namespace

void Map::evaluate(const ReferenceCall &call) const {
  const scalar::Program program = scalar::parse(call[body]);
  forEachTape(call, program, [&](size_t element, std::span<const TapeEntry> tape) {
    for (size_t index = 0; index < program.results.size(); ++index)
      call[y[index]].values[element] = static_cast<float>(tape[program.results[index]].value);
  });
}

void Map::differentiate(const ReferenceCall &call) const {
  const scalar::Program program = scalar::parse(call[body]);
  std::vector<double> adjoints;
  // A vector's gradient is a sum over all rows.
  std::vector<std::vector<double>> sums(y[0].index);
  for (size_t input = 0; input < sums.size(); ++input)
    sums[input].assign(call.operands[input].grads.begin(), call.operands[input].grads.end());
  forEachTape(call, program, [&](size_t element, std::span<const TapeEntry> tape) {
    adjoints.assign(tape.size(), 0);
    for (size_t index = 0; index < program.results.size(); ++index)
      adjoints[program.results[index]] += call[y[index]].grads[element];
    for (size_t index = tape.size(); index-- > 0;) {
      const scalar::Node &node = program.nodes[index];
      if (node.op == scalar::Op::Input)
        sums[node.input][element % sums[node.input].size()] += adjoints[index];
      for (int position = 0; position < arityOf(node.op); ++position)
        if (const double slope = tape[index].slopes[position]; slope != 0 && adjoints[index] != 0)
          adjoints[node.arguments[position]] += adjoints[index] * slope;
    }
  });
  for (size_t input = 0; input < sums.size(); ++input)
    std::ranges::transform(sums[input], call.operands[input].grads.begin(),
                           [](double sum) { return static_cast<float>(sum); });
}

} // namespace tpo::kernels
