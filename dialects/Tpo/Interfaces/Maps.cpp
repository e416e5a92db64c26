#include "Tpo/Interfaces/Maps.h"

#include "Tpo/Interfaces/Adjoints.h"
#include "Tpo/Ops/MapBody.h"
#include "Tpo/TpoOps.h"
#include "kernels/map/Activations.h"
#include "kernels/map/Map.h"

#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/MapVector.h"

using namespace mlir;

namespace tpo {
namespace {

/// The same function, with input N renumbered as `inputs[N]`.
scalar::Program renumber(const scalar::Program &function, ArrayRef<int> inputs) {
  scalar::Program program;
  program.yield(program.call(function, [&](int input) { return program.input(inputs[input]); }));
  return program;
}

/// The operands that need a gradient, each with its node of the derivative, by the gradient's type.
auto neededByType(Operation *op, ArrayRef<int> gradients, RankedTensorType seedType,
                  Adjoints &adjoints) {
  llvm::MapVector<Type, SmallVector<std::pair<Value, int>>> needed;
  for (auto [operand, node] : llvm::zip_equal(op->getOperands(), gradients))
    if (adjoints.isNeeded(operand)) {
      const bool keepsType = isVector(operand.getType());
      const Type type = keepsType ? seedType : seedType.clone(getElementTypeOrSelf(operand));
      needed[type].emplace_back(operand, node);
    }
  return needed;
}

} // namespace

ShardingRule getMapShardingRule(MapOpInterface op) {
  using enum Placement;
  ShardingRule rule;
  const auto allow = [&](Placement activations, Placement vectors) {
    rule.signatures.push_back(
        {llvm::map_to_vector<3>(op->getOperandTypes(),
                                [&](Type type) { return isVector(type) ? vectors : activations; }),
         activations});
  };
  allow(Replicated, Replicated);
  allow(Split0, Replicated);
  allow(Split1, Split0);
  // A product with a vector is linear too, but the vector's gradient would need the finished sum.
  // Only the plan's type can be reduced, so a partial sum is not converted either.
  const auto isLikeResult = [&](Type type) {
    return !isVector(type) && getElementTypeOrSelf(type) == getElementTypeOrSelf(op->getResult(0));
  };
  if (op->getNumResults() == 1 && llvm::all_of(op->getOperandTypes(), isLikeResult) &&
      op.getProgram().isLinear())
    allow(Partial, Replicated);
  return rule;
}

void differentiateMap(MapOpInterface op, Adjoints &adjoints) {
  scalar::Program function = op.getProgram();
  SmallVector<Value> inputs;
  for (auto [result, node] : llvm::zip_equal(op->getResults(), std::exchange(function.results, {})))
    if (adjoints.hasTerms(result)) {
      function.results.push_back(node);
      inputs.push_back(adjoints.sum(result));
    }
  const auto seeds = static_cast<int>(inputs.size());
  for (const Value operand : op->getOperands())
    inputs.push_back(isVector(operand.getType()) ? operand : adjoints.ownRows(operand));

  scalar::Program derivative =
      scalar::differentiate(function, static_cast<int>(op->getNumOperands()));
  const std::vector<int> gradients = std::exchange(derivative.results, {});
  auto seedType = cast<RankedTensorType>(inputs.front().getType());

  // A map's results have one type, so each type of gradient takes a map of its own.
  for (const auto &[type, wanted] : neededByType(op, gradients, seedType, adjoints)) {
    const auto isSeed = [&](int node) {
      return type == seedType && derivative.nodes[node].op == scalar::Op::Input &&
             derivative.nodes[node].input < seeds;
    };
    derivative.results.clear();
    for (const int node : llvm::make_second_range(wanted))
      if (!isSeed(node) && !llvm::is_contained(derivative.results, node))
        derivative.results.push_back(node);
    Operation *map = nullptr;
    if (!derivative.results.empty())
      map = MapDraft(derivative, inputs).build(adjoints.getBuilder(), op.getLoc(), type);

    for (const auto &[operand, node] : wanted) {
      const Value term =
          isSeed(node)
              ? inputs[derivative.nodes[node].input]
              : map->getResult(llvm::find(derivative.results, node) - derivative.results.begin());
      if (isVector(operand.getType()))
        adjoints.create<BiasGradOp>(term, ValueRange(operand));
      else
        adjoints.add(operand, term);
    }
  }
}

KernelUse getMapKernelUse(MapOpInterface op) {
  const auto &kernel = kernels::map;
  KernelUse use(kernel);
  SmallVector<int> slots;
  int activations = 0;
  int vectors = 0;
  for (const Value operand : op->getOperands()) {
    slots.push_back(isVector(operand.getType()) ? kernel.v[vectors++].index
                                                : kernel.x[activations++].index);
    use.set({slots.back()}, operand);
  }
  for (auto [result, output] : llvm::zip_first(op->getResults(), kernel.y))
    use.set(output, result);

  // A GEMM's epilogue knows an activation by its usual text, with the gate first.
  const scalar::Program program = renumber(op.getProgram(), slots);
  if (const auto activation = matchActivation(program))
    return use.set(kernel.body, activation->body());
  if (activations == 2 && vectors == 0)
    if (const auto activation = matchActivation(renumber(program, {1, 0}))) {
      std::swap(use.operands[0], use.operands[1]);
      return use.set(kernel.body, activation->body());
    }
  return use.set(kernel.body, toText(program));
}

MapSize MapSize::of(const scalar::Program &program, ValueRange operands) {
  const int64_t vectors = llvm::count_if(operands.getTypes(), isVector);
  return {std::ssize(operands) - vectors, vectors, std::ssize(program.results), program.countOps()};
}

MapSize MapSize::ofDerivative(const scalar::Program &program, ValueRange operands) {
  MapSize size = of(differentiate(program, static_cast<int>(operands.size())), operands);
  size.activations += std::ssize(program.results);
  return size;
}

std::optional<std::string> MapSize::findExcess() const {
  for (const auto &[count, what, limit] :
       {std::tuple(activations, "activations", scalar::maxActivations),
        std::tuple(vectors, "vectors", scalar::maxVectors),
        std::tuple(results, "results", scalar::maxResults), std::tuple(ops, "ops", scalar::maxOps)})
    if (count > limit)
      return (Twine(count) + " " + what + ", over the limit of " + Twine(limit)).str();
  return std::nullopt;
}

MapDraft::MapDraft(const scalar::Program &function, ValueRange inputs) {
  DenseSet<Value> read;
  for (auto [node, uses] : llvm::zip_equal(function.nodes, function.countUses()))
    if (node.op == scalar::Op::Input && uses > 0)
      read.insert(inputs[node.input]);
  // A map takes its rows from an activation.
  if (llvm::none_of(read, [](Value value) { return isActivation(value.getType()); }))
    read.insert(inputs.front());
  for (const bool takesVectors : {false, true})
    for (const Value input : inputs)
      if (isVector(input.getType()) == takesVectors && read.erase(input))
        operands.push_back(input);
  program = renumber(function, llvm::map_to_vector(inputs, [&](Value input) {
                       return static_cast<int>(llvm::find(operands, input) - operands.begin());
                     }));
}

Operation *MapDraft::build(OpBuilder &builder, Location loc, Type type) const {
  auto map = MapOp::create(builder, loc, SmallVector<Type>(program.results.size(), type), operands);
  Block &body = map.getBody().emplaceBlock();
  for (const Value operand : operands)
    body.addArgument(builder.getF32Type(), operand.getLoc());
  writeMapBody(program, body, loc);
  return map;
}

} // namespace tpo
