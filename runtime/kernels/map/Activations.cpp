#include "kernels/map/Activations.h"

#include "support/Error.h"

#include <algorithm>
#include <map>
#include <set>

namespace tpo::scalar {
namespace {

constexpr std::string_view gating = " * x1";

constexpr auto epilogueNames = namesOf(plan::Activation());
static_assert(std::ranges::mismatch(epilogueNames, namedFunctions, std::equal_to(), {},
                                    &NamedFunction::name)
                      .in1 == epilogueNames.end(),
              "a plan::Activation indexes namedFunctions");

std::string normalFormOf(const Program &program, int index);

/// The terms of a sum or the factors of a product, however it is bracketed.
void collect(const Program &program, int index, Op op, std::multiset<std::string> &members) {
  const Node &node = program.nodes[index];
  const Node &second = program.nodes[node.arguments[1]];
  if (node.op == op) {
    collect(program, node.arguments[0], op, members);
    collect(program, node.arguments[1], op, members);
  } else if (op == Op::Mul && node.op == Op::Div && second.op == Op::Constant) {
    collect(program, node.arguments[0], op, members);
    members.insert(concat(1 / second.constant));
  } else {
    members.insert(normalFormOf(program, index));
  }
}

/// Constants have six digits, since no two authors round sqrt(2 / pi) alike.
std::string normalFormOf(const Program &program, int index) {
  const Node &node = program.nodes[index];
  if (arityOf(node.op) == 0)
    return node.op == Op::Input ? concat("x", node.input) : concat(node.constant);
  const bool scales = node.op == Op::Div && program.nodes[node.arguments[1]].op == Op::Constant;
  const Op op = scales ? Op::Mul : node.op;
  std::string text = plan::toString(op);
  if (op == Op::Add || op == Op::Mul) {
    std::multiset<std::string> members;
    collect(program, index, op, members);
    for (const std::string &member : members)
      text += " " + member;
  } else {
    for (int position = 0; position < arityOf(op); ++position)
      text += " " + normalFormOf(program, node.arguments[position]);
  }
  return "(" + text + ")";
}

} // namespace

const NamedFunction *findFunction(std::string_view name) {
  const auto *found = std::ranges::find(namedFunctions, name, &NamedFunction::name);
  return found == namedFunctions.end() ? nullptr : found;
}

std::string Activation::body() const {
  return std::string(function->body).append(isGated ? gating : "");
}

Program Activation::gradient() const { return differentiate(parse(body()), isGated ? 2 : 1); }

std::optional<Activation> findActivation(std::string_view body) {
  const bool isGated = body.ends_with(gating);
  body.remove_suffix(isGated ? gating.size() : 0);
  const auto *found = std::ranges::find(namedFunctions, body, &NamedFunction::body);
  return found == namedFunctions.end() ? std::nullopt : std::optional(Activation(*found, isGated));
}

std::optional<Activation> matchActivation(const Program &program) {
  // A normal form repeats shared values, so its length can be exponential in this.
  constexpr int mostOps = 10;
  static const auto known = [] {
    std::map<std::string, Activation> byForm;
    for (const NamedFunction &function : namedFunctions)
      for (const Activation activation :
           {Activation(function, false), Activation(function, true)}) {
        const Program parsed = parse(activation.body());
        byForm.emplace(normalFormOf(parsed, parsed.results[0]), activation);
      }
    return byForm;
  }();
  if (program.results.size() != 1 || program.countOps() > mostOps)
    return std::nullopt;
  const auto found = known.find(normalFormOf(program, program.results[0]));
  return found == known.end() ? std::nullopt : std::optional(found->second);
}

} // namespace tpo::scalar
