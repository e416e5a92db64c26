#include "TrainedParameters.h"

#include "Tpo/Stack.h"
#include "plan/Limits.h"

#include "llvm/Support/Regex.h"

using namespace mlir;

namespace tpo {
namespace {

bool hasSeveralHolders(ParameterOp parameter, int64_t tp) {
  const std::optional<FeatureSplit> split = getFeatureSplit(parameter.getType());
  return (split ? split->units() : 1) < tp;
}

/// Whether each rank computes all that `user` adds to a gradient, and not a share of it.
bool addsWholeGradient(Operation *user) {
  auto call = dyn_cast<CustomCallOp>(user);
  return call && call.isDifferentiatedOnEveryRank();
}

/// What the linears of a stack have in common, beside their input.
struct StackKey {
  uint64_t writtenNumber = 0;
  std::optional<Placement> placement;
  bool isFrozen = false;
  /// Empty without a bias.
  std::optional<bool> isBiasFrozen;
  /// Null unless the linear has to stand alone.
  Operation *alone = nullptr;

  bool operator==(const StackKey &) const = default;
};

StackKey getStackKey(LinearOp linear, const llvm::StringMap<unsigned> &uses) {
  auto weight = linear.getWeight().getDefiningOp<ParameterOp>();
  StackKey key{linear.getStack(), getPlacement(linear.getType()), weight.getFrozen()};
  bool isTied = uses.lookup(weight.getName()) > 1;
  if (BiasOp addition = getOwnBias(linear)) {
    auto bias = addition.getBias().getDefiningOp<ParameterOp>();
    key.isBiasFrozen = bias.getFrozen();
    isTied |= uses.lookup(bias.getName()) > 1;
  }
  if (isTied)
    key.alone = linear;
  return key;
}

} // namespace

LogicalResult freezeParameters(func::FuncOp graph, StringRef pattern) {
  if (pattern.empty())
    return success();
  const Location nowhere = UnknownLoc::get(graph.getContext());
  const llvm::Regex regex(pattern);
  if (std::string problem; !regex.isValid(problem))
    return emitError(nowhere, "cannot read the freeze pattern '")
           << pattern << "': " << problem
           << "; write a POSIX extended regular expression, such as 'embed_tokens|norm'";

  bool isFound = false;
  for (ParameterOp parameter : graph.getOps<ParameterOp>())
    if (regex.match(parameter.getName())) {
      parameter.setFrozen(true);
      isFound = true;
    }
  if (isFound)
    return success();
  InFlightDiagnostic error = emitError(nowhere, "the freeze pattern '")
                             << pattern << "' is found in no parameter's name; ";
  auto parameters = graph.getOps<ParameterOp>();
  if (parameters.empty())
    return error << "leave it out";
  return error << "match names such as '" << (*parameters.begin()).getName() << "'";
}

LogicalResult markGradients(func::FuncOp graph, int64_t tp) {
  llvm::StringMap<Type> types;
  llvm::StringMap<bool> isWhole;
  for (ParameterOp parameter : graph.getOps<ParameterOp>()) {
    if (parameter.getFrozen())
      continue;
    const Type first = types.try_emplace(parameter.getName(), parameter.getType()).first->second;
    if (first != parameter.getType())
      return emitError(parameter.getLoc(), "parameter '")
             << parameter.getName() << "' is used as both " << first << " and "
             << parameter.getType()
             << ", so no one array could hold its gradient; freeze it, or use it in one layout";
    for (Operation *user : parameter->getUsers())
      if (const bool whole = tp > 1 && addsWholeGradient(user);
          isWhole.try_emplace(parameter.getName(), whole).first->second != whole)
        return emitError(parameter.getLoc(), "parameter '")
               << parameter.getName()
               << "' gets its whole gradient on every rank from a replicated call that mixes "
                  "tokens, and only a share from another use; freeze it, or untie its uses";
    parameter.setGradient(hasSeveralHolders(parameter, tp) && !isWhole.lookup(parameter.getName())
                              ? Gradient::Summed
                              : Gradient::Local);
  }
  return success();
}

void numberStacks(func::FuncOp graph) {
  llvm::StringMap<unsigned> uses;
  for (ParameterOp parameter : graph.getOps<ParameterOp>())
    uses[parameter.getName()] += parameter.getResult().getNumUses();

  struct OpenStack {
    StackKey key;
    int64_t size = 0;
  };
  DenseMap<Value, SmallVector<OpenStack, 2>> stacksByInput;
  for (LinearOp linear : graph.getOps<LinearOp>()) {
    SmallVector<OpenStack, 2> &stacks = stacksByInput[linear.getInput()];
    const StackKey key = getStackKey(linear, uses);
    auto *stack = llvm::find_if(stacks, [&](const OpenStack &open) {
      return open.key == key && open.size < plan::limits::parts;
    });
    if (stack == stacks.end())
      stack = &stacks.emplace_back(OpenStack{key});
    ++stack->size;
    linear.setStack(stack - stacks.begin());
  }
}

} // namespace tpo
