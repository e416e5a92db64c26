// A map's body: straight-line f32 arithmetic from one element of each input to one of each result.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace tpo::scalar {

constexpr int maxActivations = 8;
constexpr int maxVectors = 4;
constexpr int maxResults = 8;
/// Inputs and constants do not count.
constexpr int maxOps = 256;

/// `Min` and `Max` keep a NaN, where `MinNum` and `MaxNum` drop it. A comparison gives 0 or 1, and
/// `Select` takes its second argument unless its first is 0.
enum class Op : uint8_t {
  // clang-format off
  Input, Constant,
  Neg, Abs, Floor, RoundEven, Sqrt, Rsqrt, Exp, Expm1, Log, Log1p, Sigmoid, Tanh, Erf, Sin, Cos,
  Add, Sub, Mul, Div, Pow, Min, Max, MinNum, MaxNum, Lt, Le, Eq,
  Select,
  // clang-format on
};
constexpr auto namesOf(Op /*tag*/) {
  return std::array{"input",  "constant", "neg", "abs",   "floor",   "roundeven", "sqrt", "rsqrt",
                    "exp",    "expm1",    "log", "log1p", "sigmoid", "tanh",      "erf",  "sin",
                    "cos",    "add",      "sub", "mul",   "div",     "pow",       "min",  "max",
                    "minnum", "maxnum",   "lt",  "le",    "eq",      "select"};
}

constexpr int arityOf(Op op) {
  return (op >= Op::Neg ? 1 : 0) + (op >= Op::Add ? 1 : 0) + (op >= Op::Select ? 1 : 0);
}

struct Node {
  Op op = Op::Input;
  /// Earlier nodes, as many as the op takes.
  std::array<int, 3> arguments{};
  int input = 0;
  float constant = 0;
};

struct Program;

/// A node, with operators that append to its program.
struct Term {
  Program *program = nullptr;
  int index = 0;

  [[nodiscard]] Node node() const;
  [[nodiscard]] Term argument(int position) const { return {program, node().arguments[position]}; }
  [[nodiscard]] bool is(Op op) const { return node().op == op; }
  [[nodiscard]] bool is(float value) const { return is(Op::Constant) && node().constant == value; }
  bool operator==(const Term &) const = default;
};

struct Program {
  // These return the node that already computes the same, if there is one.
  Term input(int index) { return add({.op = Op::Input, .input = index}); }
  Term constant(float value) { return add({.op = Op::Constant, .constant = value}); }
  Term add(Node node);

  /// Appends what `callee` needs for its results. Asks `argument` only for the inputs among that.
  std::vector<Term> call(const Program &callee, const std::function<Term(int)> &argument);
  void yield(const std::vector<Term> &terms);

  /// For each node, how often it is a result or an argument of a node that some result needs.
  [[nodiscard]] std::vector<int> countUses() const;
  /// Of those that some result needs.
  [[nodiscard]] int countOps() const;
  /// Whether every result is a sum of the inputs times constants.
  [[nodiscard]] bool isLinear() const;

  std::vector<Node> nodes;
  std::vector<int> results;
};

Term compute(Op op, Term first, Term second = {}, Term third = {});
inline Term operator-(Term x) { return compute(Op::Neg, x); }
inline Term operator+(Term a, Term b) { return compute(Op::Add, a, b); }
inline Term operator-(Term a, Term b) { return compute(Op::Sub, a, b); }
inline Term operator*(Term a, Term b) { return compute(Op::Mul, a, b); }
inline Term operator/(Term a, Term b) { return compute(Op::Div, a, b); }

/// Reverse mode. The inputs are the gradients of `function`'s results, and then its own `inputs`
/// inputs. The results are the gradients of those.
Program differentiate(const Program &function, int inputs);

/// As in "t0 = x0 + v0; y0 = t0 * sigmoid(t0)". Activation `xN` is input N, and vector `vN` input
/// `maxActivations + N`. docs/plan-format.md has the grammar.
std::string toText(const Program &program);
/// Throws `Error`, also for a program over the limits.
Program parse(std::string_view text);

} // namespace tpo::scalar
