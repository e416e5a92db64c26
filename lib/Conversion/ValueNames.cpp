#include "ValueNames.h"

#include "tpo/Export/TensorNames.h"

#include "llvm/ADT/StringExtras.h"

using namespace mlir;

namespace tpo {
namespace {

/// The last component of a module's path. An index or an adapter's matrix needs its parent too.
StringRef shortenPath(StringRef path) {
  const size_t dot = path.rfind('.');
  const StringRef last = path.substr(dot + 1);
  if (dot == StringRef::npos || last.empty())
    return path;
  if (llvm::isDigit(last.front()) || last.starts_with("lora_"))
    return path.substr(path.take_front(dot).rfind('.') + 1);
  return last;
}

bool isParameter(Value value) { return isWeight(value.getType()) || isVector(value.getType()); }

} // namespace

void ValueNames::addEntry(func::FuncOp entry) {
  for (const auto &[input, name] : getNamedInputs(entry))
    names[input] = saved.contains(name) ? saved.at(name) : Name{{name}};
  for (Operation &op : entry.front())
    addResults(op);
  for (auto [index, result] : llvm::enumerate(entry.front().getTerminator()->getOperands()))
    if (entry.getResultAttr(index, TpoDialect::savedAttrName))
      saved[getOutputName(entry, index)] = names.lookup(result);
}

std::string ValueNames::of(ValueRange values, StringRef suffix) const {
  SmallVector<std::string> parts;
  for (const Value value : values)
    for (const Part &part : names.lookup(value))
      parts.push_back(part.stem + part.suffix + suffix.str());
  return llvm::join(parts, "+");
}

void ValueNames::addResults(Operation &op) {
  if (auto call = dyn_cast<func::CallOp>(op))
    return addCall(call);
  const bool isFused = op.hasTrait<FusedKernel>();
  if (isFused)
    for (Operation &inner : op.getRegion(0).front())
      addResults(inner);
  for (const OpResult result : op.getResults())
    names.try_emplace(result, isFused ? names.lookup(getYielded(result)) : nameResult(result));
}

void ValueNames::addCall(func::CallOp call) {
  auto callee = SymbolTable::lookupNearestSymbolFrom<func::FuncOp>(call, call.getCalleeAttr());
  if (namedFunctions.insert(callee).second) {
    for (auto [argument, operand] : llvm::zip_equal(callee.getArguments(), call.getOperands()))
      names.try_emplace(argument, names.lookup(operand));
    for (Operation &op : callee.front())
      addResults(op);
  }
  for (auto [result, returned] :
       llvm::zip_equal(call.getResults(), callee.front().getTerminator()->getOperands()))
    names.try_emplace(result, names.lookup(returned));
}

ValueNames::Name ValueNames::nameResult(OpResult result) const {
  Operation *op = result.getOwner();
  const std::string kind = op->getName().stripDialect().str();
  if (auto parameter = dyn_cast<ParameterOp>(op)) {
    StringRef path = parameter.getName();
    for (const char *suffix : {".weight", ".bias"})
      if (path.consume_back(suffix))
        return {{shortenPath(path).str(), suffix}};
    return {{shortenPath(path).str()}};
  }
  if (isa<AttentionOp>(op))
    return {{kind, result.getResultNumber() == 0 ? "" : ".stats"}};
  if (auto call = dyn_cast<CustomCallOp>(op))
    return {{call.getTarget().str(),
             op->getNumResults() == 1 ? "" : "." + std::to_string(result.getResultNumber())}};
  if (isa<PackOp>(op)) {
    Name parts;
    for (const Value operand : op->getOperands())
      parts.append(names.lookup(operand));
    return parts;
  }
  // With a tied head, their operand would name them after the embedding.
  if (op->getNumOperands() == 0 || isa<CrossEntropyOp, LossSumOp>(op))
    return {{kind}};

  // A gradient op lists the output's gradient, and then the operands that its results belong to.
  // That of a custom call starts with those operands.
  if (isa<AttentionGradOp, CustomCallGradOp>(op) ||
      (isa<MapOp>(op) && op->getNumOperands() == op->getNumResults() + 1 &&
       StringRef(of(op->getOperand(0))).contains("grad"))) {
    const unsigned first = isa<CustomCallGradOp>(op) ? 0 : 1;
    Name name = names.lookup(op->getOperand(first + result.getResultNumber()));
    for (Part &part : name)
      part.suffix += ".grad";
    return name;
  }
  return nameAfterOperand(result);
}

ValueNames::Name ValueNames::nameAfterOperand(OpResult result) const {
  Operation *op = result.getOwner();
  const std::string kind = op->getName().stripDialect().str();
  const auto weight = llvm::find_if(op->getOperands(), isParameter);
  const bool hasWeight = weight != op->getOperands().end();
  // Of a residual and a branch, the branch says more.
  Name source = names.lookup(hasWeight ? *weight : op->getOperand(isa<AddOp>(op) ? 1 : 0));
  if (op->hasTrait<Relayout>() || isa<CopyOp>(op))
    return source;
  const size_t index = isa<UnpackOp>(op) ? result.getResultNumber() : 0;
  if (index >= source.size())
    return {{kind}};
  if (isa<UnpackOp>(op))
    return {source[index]};
  if (isa<AddOp>(op) && StringRef(source.front().suffix).contains("grad"))
    return {{source.front().stem, ".grad_sum"}};
  if (!hasWeight)
    return {{source.front().stem, "." + kind}};
  return {{source.front().stem, kind.ends_with("_grad") ? ".input_grad" : ""}};
}

} // namespace tpo
