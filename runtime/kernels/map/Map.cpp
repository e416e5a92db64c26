#include "kernels/map/Map.h"

#include "kernels/map/Activations.h"
#include "plan/fusion/Direct.h"
#include "plan/validate/StepScope.h"

namespace tpo::kernels {

Map::Map() : Kernel("map", {.isElementWise = true, .takesRowCount = true}) {
  const auto ruleOf = [&](bool isOptional) {
    return plan::OperandRule{.isOptional = isOptional, .like = x[0], .takesAnyFloat = true};
  };
  for (size_t index = 0; index < x.size(); ++index)
    x[index] = reads("x" + std::to_string(index), ruleOf(index > 0));
  for (size_t index = 0; index < v.size(); ++index)
    v[index] = readsWeight("v" + std::to_string(index), ruleOf(true));
  for (size_t index = 0; index < y.size(); ++index)
    y[index] = writes("y" + std::to_string(index), ruleOf(index > 0));
}

void Map::verify(const LaunchScope &scope) const {
  scalar::Program program;
  try {
    program = scalar::parse(scope.launch[body]);
  } catch (const Error &error) {
    scope.place.fail(error.what());
  }
  for (const scalar::Node &node : program.nodes)
    if (node.op == scalar::Op::Input && !scope.launch.has({node.input}))
      scope.place.fail("it lacks ", scope.nameOf({node.input}), ", which its body reads");
  for (size_t index = 0; index < y.size(); ++index)
    if (const bool isAssigned = index < program.results.size();
        isAssigned != scope.launch.has(y[index]))
      scope.place.fail(isAssigned ? "it lacks " : "it has ", scope.nameOf(y[index]),
                       ", which its body ", isAssigned ? "assigns" : "does not assign");
}

std::optional<plan::GatedActivation> Map::asGatedActivation(const plan::Launch &launch) const {
  const std::optional<scalar::Activation> activation = scalar::findActivation(launch[body]);
  const auto function =
      activation ? plan::fromString<plan::Activation>(activation->function->name) : std::nullopt;
  // An epilogue would leave out the accesses of any further operand.
  if (!function || std::ranges::count_if(launch.operands, &plan::View::isPresent) !=
                       (activation->isGated ? 3 : 2))
    return std::nullopt;
  return {{*function, launch[x[0]], launch[x[1]], launch[y[0]]}};
}

} // namespace tpo::kernels

std::optional<tpo::plan::GatedGradient> tpo::plan::gatedGradientOf(const Operation &operation) {
  using kernels::map;
  // Both are x * sigmoid(a polynomial of x).
  constexpr std::array functions{Activation::Silu, Activation::GeluTanh};
  static const std::array bodies{scalar::toText(scalar::Activation(functions[0], true).gradient()),
                                 scalar::toText(scalar::Activation(functions[1], true).gradient())};
  const Launch *launch = launchOf(map, operation);
  if (launch == nullptr || launch->rowCount.isPresent() ||
      std::ranges::count_if(launch->operands, &View::isPresent) != 5)
    return std::nullopt;
  const auto *found = std::ranges::find(bodies, (*launch)[map.body]);
  if (found == bodies.end())
    return std::nullopt;
  return GatedGradient{functions[found - bodies.begin()],
                       (*launch)[map.x[0]],
                       (*launch)[map.x[1]],
                       (*launch)[map.x[2]],
                       (*launch)[map.y[0]],
                       (*launch)[map.y[1]]};
}
