#include "kernels/map/Program.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace tpo::scalar {

Node Term::node() const { return program->nodes[index]; }

Term Program::add(Node node) {
  const Term first{this, node.arguments[0]};
  const Term second{this, node.arguments[1]};
  if (node.op == Op::Neg && first.is(Op::Constant))
    return constant(-first.node().constant);
  if (node.op == Op::Neg && first.is(Op::Neg))
    return first.argument(0);
  if (node.op == Op::Mul && (first.is(1.0F) || second.is(1.0F)))
    return first.is(1.0F) ? second : first;
  // A tie's gradient depends on which side is the constant.
  if (node.op >= Op::Min && node.op <= Op::MaxNum && first.is(Op::Constant))
    std::swap(node.arguments[0], node.arguments[1]);

  const auto same = std::ranges::find_if(nodes, [&](const Node &other) {
    return other.op == node.op && other.arguments == node.arguments && other.input == node.input &&
           std::bit_cast<uint32_t>(other.constant) == std::bit_cast<uint32_t>(node.constant);
  });
  const Term term{this, static_cast<int>(same - nodes.begin())};
  if (same == nodes.end())
    nodes.push_back(node);
  return term;
}

Term compute(Op op, Term first, Term second, Term third) {
  return first.program->add({op, {first.index, second.index, third.index}});
}

std::vector<Term> Program::call(const Program &callee, const std::function<Term(int)> &argument) {
  const std::vector<int> uses = callee.countUses();
  std::vector<Term> copies(uses.size());
  for (size_t index = 0; index < uses.size(); ++index) {
    if (uses[index] == 0)
      continue;
    Node node = callee.nodes[index];
    for (int position = 0; position < arityOf(node.op); ++position)
      node.arguments[position] = copies[node.arguments[position]].index;
    copies[index] = node.op == Op::Input ? argument(node.input) : add(node);
  }
  std::vector<Term> returned;
  returned.reserve(callee.results.size());
  for (const int result : callee.results)
    returned.push_back(copies[result]);
  return returned;
}

void Program::yield(const std::vector<Term> &terms) {
  for (const Term term : terms)
    results.push_back(term.index);
}

std::vector<int> Program::countUses() const {
  std::vector<int> uses(nodes.size());
  for (const int result : results)
    ++uses[result];
  for (size_t index = nodes.size(); index-- > 0;)
    for (int position = 0; uses[index] > 0 && position < arityOf(nodes[index].op); ++position)
      ++uses[nodes[index].arguments[position]];
  return uses;
}

int Program::countOps() const {
  const std::vector<int> uses = countUses();
  int count = 0;
  for (size_t index = 0; index < nodes.size(); ++index)
    count += uses[index] > 0 && arityOf(nodes[index].op) > 0 ? 1 : 0;
  return count;
}

bool Program::isLinear() const {
  std::vector<bool> linear(nodes.size());
  for (size_t index = 0; index < nodes.size(); ++index) {
    const Op op = nodes[index].op;
    const int first = nodes[index].arguments[0];
    const int second = nodes[index].arguments[1];
    const auto scales = [&](int value, int factor) {
      return linear[value] && nodes[factor].op == Op::Constant;
    };
    linear[index] = op == Op::Input || (op == Op::Neg && linear[first]) ||
                    ((op == Op::Add || op == Op::Sub) && linear[first] && linear[second]) ||
                    ((op == Op::Mul || op == Op::Div) && scales(first, second)) ||
                    (op == Op::Mul && scales(second, first));
  }
  return std::ranges::all_of(results, [&](int result) { return linear[result]; });
}

} // namespace tpo::scalar
