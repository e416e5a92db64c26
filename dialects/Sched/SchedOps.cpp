// The ops that give a plan its structure.
#include "Sched/SchedOps.h"

#include "plan/Limits.h"

using namespace mlir;
using namespace tpo;
using namespace tpo::sched;

Value sched::getWholeBuffer(Value view) {
  while (auto part = view.getDefiningOp<PartOp>())
    view = part.getBuffer();
  return view;
}

StringRef sched::getModelName(Value value) {
  if (auto buffer = value.getDefiningOp<BufferOp>())
    return buffer.getName().value_or("");
  if (auto part = value.getDefiningOp<PartOp>()) {
    SmallVector<StringRef> names;
    getModelName(part.getBuffer()).split(names, '+');
    return names.size() == part.getBuffer().getType().getParts().size() ? names[part.getIndex()]
                                                                        : "";
  }
  const auto argument = dyn_cast<BlockArgument>(value);
  auto function = argument ? dyn_cast<FunctionOp>(argument.getOwner()->getParentOp()) : nullptr;
  if (!function || !function.getNames())
    return "";
  return cast<StringAttr>(function.getNamesAttr()[argument.getArgNumber()]);
}

/// An SSA name cannot hold a plus sign.
static void setModelName(OpAsmSetValueNameFn setName, Value value, StringRef fallback) {
  std::string name = getModelName(value).str();
  llvm::replace(name, '+', '-');
  setName(value, name.empty() ? fallback : name);
}

plan::DType sched::getDType(Type type) {
  if (type.isF32())
    return plan::DType::F32;
  return type.isF16() ? plan::DType::F16 : plan::DType::BF16;
}

SmallVector<int> sched::getAllPeers(int tp) { return llvm::to_vector(llvm::seq(1, tp)); }

//===----------------------------------------------------------------------===//
// FunctionOp
//===----------------------------------------------------------------------===//

ParseResult FunctionOp::parse(OpAsmParser &parser, OperationState &result) {
  auto &properties = result.getOrAddProperties<Properties>();
  SmallVector<OpAsmParser::Argument> arguments;
  const auto parseGroup = [&](StringRef keyword, IntegerAttr &count) -> ParseResult {
    SmallVector<OpAsmParser::Argument> group;
    if (succeeded(parser.parseOptionalKeyword(keyword)) &&
        parser.parseArgumentList(group, AsmParser::Delimiter::Paren, /*allowType=*/true))
      return failure();
    count = parser.getBuilder().getI32IntegerAttr(static_cast<int>(group.size()));
    arguments.append(group);
    return success();
  };
  IntegerAttr weightCount;
  return failure(
      parser.parseSymbolName(properties.sym_name) || parseGroup("inputs", properties.input_count) ||
      parseGroup("outputs", properties.output_count) || parseGroup("weights", weightCount) ||
      (succeeded(parser.parseOptionalKeyword("names")) &&
       parser.parseAttribute(properties.names)) ||
      parser.parseOptionalAttrDictWithKeyword(result.attributes) ||
      parser.parseRegion(*result.addRegion(), arguments));
}

void FunctionOp::print(OpAsmPrinter &printer) {
  const auto printGroup = [&](StringRef keyword, ArrayRef<BlockArgument> group) {
    if (group.empty())
      return;
    printer << ' ' << keyword << '(';
    llvm::interleaveComma(group, printer,
                          [&](BlockArgument argument) { printer.printRegionArgument(argument); });
    printer << ')';
  };
  printer << ' ';
  printer.printSymbolName(getSymName());
  printGroup("inputs", getBuffers().take_front(getInputCount()));
  printGroup("outputs", getBuffers().drop_front(getInputCount()));
  printGroup("weights", getWeights());
  if (getNames())
    printer << " names " << getNamesAttr();
  printer.printOptionalAttrDictWithKeyword((*this)->getAttrs(), getAttributeNames());
  printer << ' ';
  printer.printRegion(getRegion(), /*printEntryBlockArgs=*/false);
}

void FunctionOp::getAsmBlockArgumentNames(Region &region, OpAsmSetValueNameFn setName) {
  unsigned weights = 0;
  for (const BlockArgument argument : region.getArguments()) {
    const unsigned index = argument.getArgNumber();
    if (isa<WeightType>(argument.getType()))
      setModelName(setName, argument, "w" + std::to_string(weights++));
    else if (index < getInputCount())
      setModelName(setName, argument, "in" + std::to_string(index));
    else
      setModelName(setName, argument, "out" + std::to_string(index - getInputCount()));
  }
}

LogicalResult FunctionOp::verifyRegions() {
  if (uint64_t{getInputCount()} + getOutputCount() > getBody()->getNumArguments() ||
      !llvm::all_of(ValueRange(getBuffers()).getTypes(), llvm::IsaPred<BufferType>) ||
      !llvm::all_of(ValueRange(getWeights()).getTypes(), llvm::IsaPred<WeightType>))
    return emitOpError("takes buffers as its inputs and outputs, and then only weights");

  if (getNames() && getNames()->size() != getBody()->getNumArguments())
    return emitOpError("needs a name for each of its ")
           << getBody()->getNumArguments() << " arguments, or none";

  uint64_t served = 0;
  for (Operation &op : *getBody()) {
    auto variant = dyn_cast<VariantOp>(op);
    if (!variant)
      return op.emitOpError("cannot stand in a function, which holds only variants");
    if (variant.getUpTo() <= served)
      return variant.emitOpError("is never used: earlier variants serve up to ")
             << served << " tokens";
    served = variant.getUpTo();
  }
  const uint64_t capacity = getParentOp().getMaxTokens();
  if (served != capacity)
    return emitOpError("serves up to ") << served << " tokens, but the plan takes " << capacity;
  return success();
}

//===----------------------------------------------------------------------===//
// VariantOp
//===----------------------------------------------------------------------===//

LogicalResult VariantOp::verify() {
  if (!plan::isStrategyName(getStrategy()))
    return emitOpError("cannot have the strategy '")
           << getStrategy() << "'; " << plan::strategyNameRule;
  const auto isShare = [](int64_t share) { return share > 0 && share <= plan::limits::blockShare; };
  if (getBlocks().empty() || !llvm::all_of(getBlocks(), isShare))
    return emitOpError("needs at least one block, each with a share between 1 and ")
           << plan::limits::blockShare;
  for (Operation &op : *getBody())
    if (!isa<BufferOp, PartOp, StepOpInterface>(op))
      return op.emitOpError("cannot stand in a variant, which holds only buffers and steps");
  return success();
}

SmallVector<StepOpInterface> VariantOp::getSteps() {
  return llvm::to_vector(getBody()->getOps<StepOpInterface>());
}

//===----------------------------------------------------------------------===//
// Buffers and weights
//===----------------------------------------------------------------------===//

void BufferOp::getAsmResultNames(OpAsmSetValueNameFn setName) {
  setModelName(setName, getResult(), plan::toString(getArena()));
}

void PartOp::getAsmResultNames(OpAsmSetValueNameFn setName) {
  setModelName(setName, getResult(), "part");
}

void TensorOp::getAsmResultNames(OpAsmSetValueNameFn setName) { setName(getResult(), getName()); }

void WeightOp::getAsmResultNames(OpAsmSetValueNameFn setName) {
  if (!getNames().empty())
    setName(getResult(), cast<StringAttr>(getNames()[0]));
}

LogicalResult PartOp::verify() {
  const BufferType whole = getBuffer().getType();
  if (getBuffer().getDefiningOp<PartOp>() || getIndex() >= whole.getParts().size())
    return emitOpError("must name one of the parts of a whole buffer");
  const auto expected = whole.getPart(getIndex());
  if (getType() != expected)
    return emitOpError("yields ") << expected << ", not " << getType();
  return success();
}

LogicalResult WeightOp::verify() {
  if (getNames().size() != getType().getParts().size())
    return emitOpError("needs a name for each of its ") << getType().getParts().size() << " parts";
  if (getSources() && getSources()->size() != getNames().size())
    return emitOpError("needs a source for each of its ") << getNames().size() << " parts, or none";
  return success();
}

//===----------------------------------------------------------------------===//
// CallOp
//===----------------------------------------------------------------------===//

LogicalResult CallOp::verifySymbolUses(SymbolTableCollection &symbolTable) {
  auto callee = symbolTable.lookupNearestSymbolFrom<FunctionOp>(*this, getCalleeAttr());
  if (!callee)
    return emitOpError("calls ") << getCalleeAttr() << ", which is not a function of this plan";
  if (!llvm::equal(getOperandTypes(), callee.getBody()->getArgumentTypes()))
    return emitOpError("must pass what ")
           << getCalleeAttr() << " takes: " << TypeRange(callee.getBody()->getArguments());
  return success();
}
