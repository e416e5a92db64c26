// Interprets the body one op at a time over a block of a row, which stays in the L1 cache.
#include "device/cpu/Blocks.h"
#include "device/cpu/Context.h"
#include "kernels/map/Map.h"

#include <cmath>

namespace tpo::kernels {
namespace {

using scalar::Op;

constexpr int64_t mapBlockColumns = 256;
using MapBlock = std::array<float, mapBlockColumns>;

void interpret(const scalar::Node &node, std::span<const MapBlock> blocks, std::span<float> out) {
  const MapBlock &first = blocks[node.arguments[0]];
  const MapBlock &second = blocks[node.arguments[1]];
  const auto each = [&](auto function) {
    for (size_t index = 0; index < out.size(); ++index)
      if constexpr (std::invocable<decltype(function), float>)
        out[index] = function(first[index]);
      else
        out[index] = function(first[index], second[index]);
  };
  switch (node.op) {
  case Op::Input:
    return;
  case Op::Constant:
    return each([&](float) { return node.constant; });
  case Op::Neg:
    return each([](float a) { return -a; });
  case Op::Abs:
    return each([](float a) { return std::abs(a); });
  case Op::Floor:
    return each([](float a) { return std::floor(a); });
  case Op::RoundEven:
    return each([](float a) { return std::nearbyint(a); });
  case Op::Sqrt:
    return each([](float a) { return std::sqrt(a); });
  case Op::Rsqrt:
    return each([](float a) { return 1 / std::sqrt(a); });
  case Op::Exp:
    return each([](float a) { return std::exp(a); });
  case Op::Expm1:
    return each([](float a) { return std::expm1(a); });
  case Op::Log:
    return each([](float a) { return std::log(a); });
  case Op::Log1p:
    return each([](float a) { return std::log1p(a); });
  case Op::Sigmoid:
    return each([](float a) { return 1 / (1 + std::exp(-a)); });
  case Op::Tanh:
    return each([](float a) { return std::tanh(a); });
  case Op::Erf:
    return each([](float a) { return std::erf(a); });
  case Op::Sin:
    return each([](float a) { return std::sin(a); });
  case Op::Cos:
    return each([](float a) { return std::cos(a); });
  case Op::Add:
    return each(std::plus());
  case Op::Sub:
    return each(std::minus());
  case Op::Mul:
    return each(std::multiplies());
  case Op::Div:
    return each(std::divides());
  case Op::Pow:
    return each([](float a, float b) { return std::pow(a, b); });
  case Op::Min:
    return each([](float a, float b) { return a < b || std::isnan(a) ? a : b; });
  case Op::Max:
    return each([](float a, float b) { return a > b || std::isnan(a) ? a : b; });
  case Op::MinNum:
    return each([](float a, float b) { return std::fmin(a, b); });
  case Op::MaxNum:
    return each([](float a, float b) { return std::fmax(a, b); });
  case Op::Lt:
    return each(std::less());
  case Op::Le:
    return each(std::less_equal());
  case Op::Eq:
    return each(std::equal_to());
  case Op::Select:
    for (size_t index = 0; index < out.size(); ++index)
      out[index] = first[index] != 0 ? second[index] : blocks[node.arguments[2]][index];
  }
}

} // namespace

Launcher Map::prepare(cpu::Context & /*context*/, const Arguments &shapes) const {
  const scalar::Program program = scalar::parse(shapes[body]);
  return [this, program,
          blocks = std::vector<MapBlock>(program.nodes.size())](const Arguments &args) mutable {
    const auto runBlock = [&](int64_t row, plan::Range columns) {
      const auto valuesOf = [&](size_t node) {
        return std::span<float>(blocks[node].data(), columns.count);
      };
      for (size_t index = 0; index < blocks.size(); ++index) {
        const scalar::Node &node = program.nodes[index];
        if (node.op == Op::Input) {
          const runtime::BoundOperand &input = args.operands[node.input];
          const cpu::Elements elements(input.element);
          const int64_t inputRow = node.input < scalar::maxActivations ? row : 0;
          elements.load(elements.at(input.matrix, inputRow, columns.begin), valuesOf(index));
        }
        interpret(node, blocks, valuesOf(index));
      }
      for (size_t index = 0; index < program.results.size(); ++index) {
        const cpu::Elements elements(args.at(y[index]).element);
        elements.store(valuesOf(program.results[index]),
                       elements.at(args[y[index]], row, columns.begin));
      }
    };
    const int64_t rows = args.rowCount ? std::min<int64_t>(args.rows, *args.rowCount) : args.rows;
    for (int64_t row = 0; row < rows; ++row)
      cpu::forEachBlock({0, args[y[0]].columns}, mapBlockColumns,
                        [&](plan::Range columns) { runBlock(row, columns); });
  };
}

} // namespace tpo::kernels
