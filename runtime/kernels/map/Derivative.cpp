// Reverse-mode differentiation of a map's body.
#include "kernels/map/Program.h"

#include <algorithm>
#include <numbers>
#include <optional>

namespace tpo::scalar {
namespace {

class Differentiator {
public:
  Program run(const Program &function, int inputs) && {
    const auto seeds = static_cast<int>(function.results.size());
    for (int input = 0; input < seeds + inputs; ++input)
      program.input(input);
    const std::vector<Term> values =
        program.call(function, [&](int input) { return program.input(seeds + input); });
    adjoints.resize(program.nodes.size());
    for (int seed = 0; seed < seeds; ++seed)
      addTo(values[seed], program.input(seed));
    for (auto index = static_cast<int>(adjoints.size()); index-- > 0;)
      if (const std::optional<Term> adjoint = adjoints[index])
        propagate({&program, index}, *adjoint);
    for (int input = seeds; input < seeds + inputs; ++input)
      program.results.push_back(adjoints[input].value_or(constant(0)).index);
    return std::move(program);
  }

private:
  /// Stands for a value that may be infinite or NaN although the inputs are small.
  static constexpr int singular = 3;

  Term constant(float value) { return program.constant(value); }

  void addTo(Term value, Term share) {
    std::optional<Term> &sum = adjoints[value.index];
    sum = sum ? *sum + share : share;
  }

  /// How fast a value can grow with the inputs: 0 if it is bounded, 1 if linearly, 2 if faster.
  int growthOf(Term value) {
    while (std::ssize(growths) <= value.index)
      growths.push_back(growthOf(program.nodes[growths.size()]));
    return growths[value.index];
  }

  [[nodiscard]] int growthOf(const Node &node) const {
    int most = 0;
    for (int position = 0; position < arityOf(node.op); ++position)
      most = std::max(most, growths[node.arguments[position]]);
    switch (node.op) {
    case Op::Input:
      return 1;
    case Op::Sigmoid:
    case Op::Tanh:
    case Op::Erf:
      return most == singular ? singular : 0;
    case Op::Mul:
      return std::max(most, std::min(2, growths[node.arguments[0]] + growths[node.arguments[1]]));
    case Op::Div:
      return program.nodes[node.arguments[1]].op == Op::Constant ? most : singular;
    case Op::Sqrt:
    case Op::Rsqrt:
    case Op::Exp:
    case Op::Expm1:
    case Op::Log:
    case Op::Log1p:
    case Op::Pow:
      return singular;
    default:
      return most;
    }
  }

  /// The chain rule. A zero adjoint must stay zero where the slope overflows: on the side of a
  /// select that is not taken, and under a function that has saturated. Either may be in a later
  /// map, whose zero arrives as a seed.
  void chain(Term value, Term adjoint, Term slope) {
    const Term zero = constant(0);
    const Term share = adjoint * slope;
    const bool isSafe = growthOf(slope) <= 1;
    addTo(value, isSafe ? share : compute(Op::Select, compute(Op::Eq, adjoint, zero), zero, share));
  }

  /// A constant takes all of a tie, so that relu has slope 0 at 0. Two variables share it.
  void propagateChoice(Term y, Term adjoint) {
    const Term a = y.argument(0);
    const Term b = y.argument(1);
    const Term zero = constant(0);
    const Term atTie = b.is(Op::Constant) ? zero : constant(0.5F) * adjoint;
    for (const auto &[own, other] : {std::pair(a, b), std::pair(b, a)})
      addTo(own, compute(Op::Select, compute(Op::Eq, y, own),
                         compute(Op::Select, compute(Op::Eq, own, other), atTie, adjoint), zero));
  }

  void propagate(Term y, Term adjoint) {
    const Term a = y.argument(0);
    const Term b = y.argument(1);
    const Term zero = constant(0);
    const Term one = constant(1);
    switch (y.node().op) {
    case Op::Input:
    case Op::Constant:
    case Op::Floor:
    case Op::RoundEven:
    case Op::Lt:
    case Op::Le:
    case Op::Eq:
      break;
    case Op::Neg:
      addTo(a, -adjoint);
      break;
    case Op::Abs:
      addTo(a, compute(Op::Select, compute(Op::Lt, a, zero), -adjoint,
                       compute(Op::Select, compute(Op::Eq, a, zero), zero, adjoint)));
      break;
    case Op::Sqrt:
      chain(a, adjoint, constant(0.5F) / y);
      break;
    case Op::Rsqrt:
      chain(a, adjoint, constant(-0.5F) * y / a);
      break;
    case Op::Exp:
      chain(a, adjoint, y);
      break;
    case Op::Expm1:
      chain(a, adjoint, compute(Op::Exp, a));
      break;
    case Op::Log:
      chain(a, adjoint, one / a);
      break;
    case Op::Log1p:
      chain(a, adjoint, one / (one + a));
      break;
    case Op::Sigmoid:
      chain(a, adjoint, y * (one - y));
      break;
    case Op::Tanh:
      chain(a, adjoint, one - (y * y));
      break;
    case Op::Erf:
      chain(a, adjoint, constant(2 * std::numbers::inv_sqrtpi_v<float>) * compute(Op::Exp, -a * a));
      break;
    case Op::Sin:
      chain(a, adjoint, compute(Op::Cos, a));
      break;
    case Op::Cos:
      chain(a, adjoint, -compute(Op::Sin, a));
      break;
    case Op::Add:
    case Op::Sub:
      addTo(a, adjoint);
      addTo(b, y.is(Op::Add) ? adjoint : -adjoint);
      break;
    case Op::Mul:
      chain(a, adjoint, b);
      chain(b, adjoint, a);
      break;
    case Op::Div:
      chain(a, adjoint, b.is(Op::Constant) ? constant(1 / b.node().constant) : one / b);
      chain(b, adjoint, -y / b);
      break;
    case Op::Pow:
      // Both slopes are 0 * infinity somewhere on the axes, where their limit is 0.
      chain(a, adjoint,
            compute(Op::Select, compute(Op::Eq, b, zero), zero, b * compute(Op::Pow, a, b - one)));
      chain(b, adjoint,
            compute(Op::Select, compute(Op::Eq, a, zero), zero, y * compute(Op::Log, a)));
      break;
    case Op::Min:
    case Op::Max:
    case Op::MinNum:
    case Op::MaxNum:
      propagateChoice(y, adjoint);
      break;
    case Op::Select:
      addTo(b, compute(Op::Select, a, adjoint, zero));
      addTo(y.argument(2), compute(Op::Select, a, zero, adjoint));
      break;
    }
  }

  Program program;
  /// One for each node of the function. Empty until a share reaches it.
  std::vector<std::optional<Term>> adjoints;
  std::vector<int> growths;
};

} // namespace

Program differentiate(const Program &function, int inputs) {
  return Differentiator().run(function, inputs);
}

} // namespace tpo::scalar
