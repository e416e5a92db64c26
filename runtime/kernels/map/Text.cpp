// A map's body as a plan holds it.
#include "kernels/map/Program.h"
#include "plan/Enums.h"
#include "support/Error.h"

#include <charconv>
#include <map>

namespace tpo::scalar {
namespace {

constexpr size_t maxTextBytes = 16384;

enum Precedence : uint8_t { Sum, Product, Factor };

class Printer {
public:
  explicit Printer(const Program &program) : program(program), names(program.nodes.size()) {}

  std::string run() {
    std::string text;
    const auto assign = [&](const std::string &name, int node) {
      text += (text.empty() ? "" : "; ") + name + " = " + print(node, Sum);
      return name;
    };
    const std::vector<int> uses = program.countUses();
    for (int node = 0, count = 0; node < std::ssize(uses); ++node)
      if (uses[node] > 1 && arityOf(program.nodes[node].op) > 0)
        names[node] = assign("t" + std::to_string(count++), node);
    for (size_t index = 0; index < program.results.size(); ++index)
      assign("y" + std::to_string(index), program.results[index]);
    return text;
  }

private:
  [[nodiscard]] std::string print(int index, Precedence context) const {
    if (!names[index].empty())
      return names[index];
    const Node &node = program.nodes[index];
    const auto infix = [&](const char *sign, Precedence own) {
      const std::string text = print(node.arguments[0], own) + sign +
                               print(node.arguments[1], own == Sum ? Product : Factor);
      return own < context ? "(" + text + ")" : text;
    };
    switch (node.op) {
    case Op::Input:
      return node.input < maxActivations ? "x" + std::to_string(node.input)
                                         : "v" + std::to_string(node.input - maxActivations);
    case Op::Constant: {
      std::array<char, 32> digits{};
      return {digits.data(),
              std::to_chars(digits.data(), digits.data() + digits.size(), node.constant).ptr};
    }
    case Op::Neg:
      return "-" + print(node.arguments[0], Factor);
    case Op::Add:
      return infix(" + ", Sum);
    case Op::Sub:
      return infix(" - ", Sum);
    case Op::Mul:
      return infix(" * ", Product);
    case Op::Div:
      return infix(" / ", Product);
    default:
      std::string text = plan::toString(node.op);
      for (int position = 0; position < arityOf(node.op); ++position)
        text += (position == 0 ? "(" : ", ") + print(node.arguments[position], Sum);
      return text + ")";
    }
  }

  const Program &program;
  /// Of the nodes that have several uses.
  std::vector<std::string> names;
};

class Parser {
public:
  explicit Parser(std::string_view text) : text(text), rest(text) {}

  Program run() && {
    if (text.size() > maxTextBytes)
      throw Error(ErrorKind::InvalidPlan, "the body has ", text.size(),
                  " bytes, over the limit of ", maxTextBytes);
    parseStatement();
    while (take(";"))
      parseStatement();
    if (!rest.empty())
      fail("expected an operator or ';'");
    if (program.results.empty())
      fail("expected an assignment to y0");
    return std::move(program);
  }

private:
  [[noreturn]] void fail(const auto &...cause) const {
    throw Error(ErrorKind::InvalidPlan, "at character ", text.size() - rest.size() + 1,
                " of the body: ", cause...);
  }

  void skipSpaces() { rest.remove_prefix(std::min(rest.find_first_not_of(' '), rest.size())); }

  bool take(std::string_view sign) {
    skipSpaces();
    if (!rest.starts_with(sign))
      return false;
    rest.remove_prefix(sign.size());
    return true;
  }

  void expect(std::string_view sign) {
    if (!take(sign))
      fail("expected '", sign, "'");
  }

  std::string_view peekName() {
    skipSpaces();
    return rest.substr(0, rest.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789"));
  }

  void parseStatement() {
    const std::string_view name = peekName();
    const std::string temporary = "t" + std::to_string(temporaries.size());
    const std::string result = "y" + std::to_string(program.results.size());
    if (name != temporary && name != result)
      fail("expected an assignment to ", temporary, " or ", result);
    if (name == result && program.results.size() == maxResults)
      fail("a map has at most ", maxResults, " results");
    expect(name);
    expect("=");
    const Term value = parseSum();
    if (name == result)
      program.results.push_back(value.index);
    else
      temporaries[name] = value;
  }

  Term parseSum() {
    for (Term sum = parseProduct();;)
      if (take("+"))
        sum = count(sum + parseProduct());
      else if (take("-"))
        sum = count(sum - parseProduct());
      else
        return sum;
  }

  Term parseProduct() {
    for (Term product = parseFactor();;)
      if (take("*"))
        product = count(product * parseFactor());
      else if (take("/"))
        product = count(product / parseFactor());
      else
        return product;
  }

  Term count(Term term) {
    if (arityOf(term.node().op) > 0 && ++ops > maxOps)
      fail("a map has at most ", maxOps, " ops");
    return term;
  }

  Term parseFactor() {
    if (++depth > 2 * maxOps)
      fail("it nests more than ", 2 * maxOps, " deep");
    Term factor;
    if (take("-")) {
      factor = count(-parseFactor());
    } else if (take("(")) {
      factor = parseSum();
      expect(")");
    } else {
      factor = parseWord();
    }
    --depth;
    return factor;
  }

  Term parseWord() {
    const std::string_view name = peekName();
    float value = 0;
    if (const auto [end, error] = std::from_chars(rest.data(), rest.data() + rest.size(), value);
        error == std::errc()) {
      rest.remove_prefix(end - rest.data());
      return program.constant(value);
    }
    if (const auto known = temporaries.find(name); known != temporaries.end() && take(name))
      return known->second;
    if (name.size() == 2 && name[1] >= '0') {
      const int index = name[1] - '0';
      if (name[0] == 'x' && index < maxActivations && take(name))
        return program.input(index);
      if (name[0] == 'v' && index < maxVectors && take(name))
        return program.input(maxActivations + index);
    }
    const std::optional<Op> op = plan::fromString<Op>(name);
    if (!op || arityOf(*op) == 0)
      fail("expected an f32 number, x0 to x", maxActivations - 1, ", v0 to v", maxVectors - 1,
           ", an earlier temporary or a known function");
    expect(name);
    Node node{*op};
    for (int position = 0; position < arityOf(*op); ++position) {
      expect(position == 0 ? "(" : ",");
      node.arguments[position] = parseSum().index;
    }
    expect(")");
    return count(program.add(node));
  }

  std::string_view text;
  std::string_view rest;
  Program program;
  std::map<std::string_view, Term> temporaries;
  int ops = 0;
  int depth = 0;
};

} // namespace

std::string toText(const Program &program) { return Printer(program).run(); }

Program parse(std::string_view text) { return Parser(text).run(); }

} // namespace tpo::scalar
