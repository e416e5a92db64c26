#include "ExpandEntries.h"

#include "tpo/Export/TensorNames.h"

using namespace mlir;

namespace tpo {
namespace {

using Role = plan::Tensor::Role;

/// One source for each part, or null if a checkpoint has them all as they are.
ArrayAttr getSources(ArrayRef<ParameterOp> parts) {
  if (llvm::none_of(parts, [](ParameterOp part) { return part.getSourceAttr() != nullptr; }))
    return {};
  MLIRContext *context = parts.front()->getContext();
  return ArrayAttr::get(context, llvm::map_to_vector(parts, [&](ParameterOp part) -> Attribute {
                          if (const SourceAttr source = part.getSourceAttr())
                            return source;
                          return SourceAttr::get(context, part.getName(), 0,
                                                 part.getType().getDimSize(0), false);
                        }));
}

class EntryExpander {
public:
  EntryExpander(OpBuilder &builder, const llvm::StringMap<ExpandedFunction> &functions)
      : builder(builder), functions(functions) {}

  /// Takes the forward entry first.
  LogicalResult run(func::FuncOp entry, bool isBackward) {
    for (const auto &[argument, name] : getNamedInputs(entry))
      if (const Value known = isBackward ? named.lookup(name) : Value())
        tensors[argument] = known;
      else
        declare(argument, isBackward ? Role::OutputGradient : Role::Input, name);

    for (OpOperand &result : entry.getBody().front().getTerminator()->getOpOperands()) {
      if (!result.get().getDefiningOp<func::CallOp>() || tensors.contains(result.get()))
        return emitError(result.getOwner()->getLoc(),
                         "each result must be a distinct value that the graph computes");
      const unsigned index = result.getOperandNumber();
      const Role role =
          entry.getResultAttr(index, TpoDialect::savedAttrName) ? Role::Saved : Role::Output;
      declare(result.get(), isBackward ? Role::InputGradient : role, getOutputName(entry, index));
    }

    for (const func::CallOp call : entry.getOps<func::CallOp>())
      if (failed(expandCall(call, isBackward)))
        return failure();
    return success();
  }

  /// Two arrays for one parameter would each get a share of its gradient, and drift apart.
  LogicalResult checkGradientsAreWhole() const {
    DenseMap<Attribute, sched::WeightOp> holders;
    for (sched::WeightOp weight : llvm::make_second_range(weights))
      for (const Attribute name : weight.getNames())
        if (auto [other, isNew] = holders.try_emplace(name, weight);
            !isNew &&
            std::max(weight.getGradient(), other->second.getGradient()) != plan::Gradient::None)
          return emitError(weight.getLoc())
                 << "parameter " << name
                 << " is trained, and used in two layouts or stacks; freeze it, or untie its uses";
    return success();
  }

private:
  [[nodiscard]] static bool isInBlockOrder(Value value) {
    auto call = value.getDefiningOp<func::CallOp>();
    return call && SymbolTable::lookupNearestSymbolFrom<func::FuncOp>(call, call.getCalleeAttr())
                       .getResultAttr(cast<OpResult>(value).getResultNumber(),
                                      TpoDialect::blockOrderAttrName);
  }

  void declare(Value value, Role role, const std::string &name) {
    auto parent = cast<sched::PlanOp>(builder.getBlock()->getParentOp());
    const auto type = builder.getType<sched::BufferType>(
        getPassedShape(value.getType(), isInBlockOrder(value), parent.getDtype()));
    const Value tensor =
        sched::TensorOp::create(builder, value.getLoc(), type, role, name, nullptr);
    tensors[value] = tensor;
    if (role != Role::Temporary)
      named.try_emplace(name, tensor);
  }

  LogicalResult expandCall(func::CallOp call, bool isBackward) {
    const auto callee = functions.find(call.getCallee());
    if (callee == functions.end())
      return emitError(call.getLoc(), "the entry function cannot call itself");
    SmallVector<Value> operands;
    for (const Value operand : call.getOperands())
      if (isData(operand.getType()))
        operands.push_back(tensors.at(operand));
    for (const OpResult result : call.getResults()) {
      if (!tensors.contains(result))
        declare(result, Role::Temporary,
                ("call" + Twine(calls) + "." + Twine(result.getResultNumber())).str());
      operands.push_back(tensors.at(result));
    }

    sched::FunctionOp function = callee->second.op;
    for (auto [numbers, argument] :
         llvm::zip_equal(callee->second.weights, function.getWeights())) {
      SmallVector<ParameterOp> parts;
      for (const unsigned number : numbers) {
        const Value weight = call.getOperand(number);
        if (!parts.emplace_back(weight.getDefiningOp<ParameterOp>()))
          return emitError(weight.getLoc(), "a weight cannot be an argument; use tpo.parameter");
      }
      operands.push_back(getWeight(parts, argument.getType()));
    }
    sched::CallOp::create(builder, call.getLoc(), isBackward, call.getCallee(), operands);
    ++calls;
    return success();
  }

  Value getWeight(ArrayRef<ParameterOp> parts, Type type) {
    const ArrayAttr names = builder.getArrayAttr(llvm::map_to_vector(
        parts, [](ParameterOp part) -> Attribute { return part.getNameAttr(); }));
    sched::WeightOp &weight = weights[{names, type}];
    if (!weight)
      weight = sched::WeightOp::create(builder, parts.front()->getLoc(), type, names,
                                       plan::Gradient::None, getSources(parts));
    for (ParameterOp part : parts)
      if (const std::optional<Gradient> gradient = part.getGradient())
        weight.setGradient(std::max(weight.getGradient(), *gradient));
    return weight;
  }

  OpBuilder &builder;
  const llvm::StringMap<ExpandedFunction> &functions;
  DenseMap<Value, Value> tensors;
  /// The tensors that the backward entry can ask for.
  llvm::StringMap<Value> named;
  llvm::MapVector<std::pair<Attribute, Type>, sched::WeightOp> weights;
  size_t calls = 0;
};

} // namespace

FailureOr<Entries> findEntries(ModuleOp module) {
  SmallVector<func::FuncOp> forward;
  SmallVector<func::FuncOp> backward;
  for (func::FuncOp function : module.getOps<func::FuncOp>())
    if (function.isPublic())
      (function->hasAttr(TpoDialect::backwardAttrName) ? backward : forward).push_back(function);
  if (forward.size() != 1)
    return emitError(module.getLoc(), "the module has ")
           << forward.size() << " public functions; keep one as its entry point";
  if (backward.size() > 1)
    return emitError(module.getLoc(), "the module has ")
           << backward.size() << " backward entry points; keep one";
  return Entries{forward.front(), backward.empty() ? func::FuncOp() : backward.front()};
}

LogicalResult expandEntries(OpBuilder &builder, Entries entries,
                            const llvm::StringMap<ExpandedFunction> &functions) {
  EntryExpander expander(builder, functions);
  return failure(
      failed(expander.run(entries.forward, /*isBackward=*/false)) ||
      (entries.backward && failed(expander.run(entries.backward, /*isBackward=*/true))) ||
      failed(expander.checkGradientsAreWhole()));
}

} // namespace tpo
