// The syntax, the verifiers and the functions of tpo.map and its short forms.
#include "Tpo/Interfaces/Maps.h"
#include "Tpo/Ops/MapBody.h"
#include "Tpo/Ops/Shapes.h"
#include "Tpo/TpoOps.h"
#include "kernels/map/Activations.h"

#include <cmath>

using namespace mlir;

namespace tpo {
namespace {

float roundToF32(APFloat value) {
  bool isInexact = false;
  value.convert(APFloat::IEEEsingle(), APFloat::rmNearestTiesToEven, &isInexact);
  return value.convertToFloat();
}

LogicalResult verifyMapSize(Operation *op, const MapSize &size) {
  if (const std::optional<std::string> excess = size.findExcess())
    return op->emitOpError("has ") << *excess << "; split it into several maps";
  return success();
}

} // namespace

ParseResult MapOp::parse(OpAsmParser &parser, OperationState &result) {
  SmallVector<OpAsmParser::Argument> arguments;
  SmallVector<OpAsmParser::UnresolvedOperand> operands;
  FunctionType type;
  if (parser.parseAssignmentList(arguments, operands) ||
      parser.parseOptionalAttrDict(result.attributes) || parser.parseColonType(type) ||
      parser.resolveOperands(operands, type.getInputs(), parser.getNameLoc(), result.operands))
    return failure();
  result.addTypes(type.getResults());
  for (OpAsmParser::Argument &argument : arguments)
    argument.type = parser.getBuilder().getF32Type();
  return parser.parseRegion(*result.addRegion(), arguments, /*enableNameShadowing=*/true);
}

void MapOp::print(OpAsmPrinter &printer) {
  printer << " (";
  llvm::interleaveComma(
      llvm::zip_equal(getBody().getArguments(), getInputs()), printer,
      [&](auto pair) { printer << std::get<0>(pair) << " = " << std::get<1>(pair); });
  printer << ')';
  printer.printOptionalAttrDict((*this)->getAttrs());
  printer << " : ";
  printer.printFunctionalType(*this);
  printer << ' ';
  printer.printRegion(getBody(), /*printEntryBlockArgs=*/false);
}

LogicalResult MapOp::verify() {
  if (getInputs().empty() || !isActivation(getInputs().front().getType()))
    return emitOpError("takes its rows from its first operand; make that an activation");
  if (getOutputs().empty() || !llvm::all_equal(getResultTypes()))
    return emitOpError("expects one or more results, all of one type");
  const int64_t width = getWidth(getResultTypes().front());
  for (auto [index, type] : llvm::enumerate(getOperandTypes()))
    if (getWidth(type) != width)
      return emitOpError("expects operand ")
             << index << " to be " << width << " wide, as its result is, not " << getWidth(type)
             << (getWidth(type) == 1 ? "; a map does not broadcast along a row, so widen it with a "
                                       "linear first"
                                     : "");
  Block &body = getBody().front();
  if (body.getNumArguments() != getNumOperands() ||
      !llvm::all_of(body.getArgumentTypes(), llvm::IsaPred<Float32Type>) || body.empty() ||
      !isa<YieldOp>(body.back()))
    return emitOpError("expects its body to take an f32 for each operand, and to end in tpo.yield");
  return success();
}

LogicalResult MapOp::verifyRegions() {
  Block &body = getBody().front();
  // Reading a body takes quadratic time. Constants and sigmoids let a valid one be this long.
  const int64_t written = std::ssize(body.getOperations()) - 1;
  if (written > int64_t{8} * scalar::maxOps)
    return verifyMapSize(*this, {.ops = written});
  // MLIR checks dominance only later.
  for (Operation &op : body)
    for (Value operand : op.getOperands())
      if (Operation *source = operand.getDefiningOp();
          operand.getParentBlock() != &body || (source && !source->isBeforeInBlock(&op)))
        return op.emitOpError("uses a value that is not defined earlier in the tpo.map");
  if (failed(verifyMapBody(body)) ||
      failed(verifyMapSize(*this, MapSize::of(getProgram(), getInputs()))))
    return failure();
  return verifyLayouts(*this);
}

scalar::Program MapOp::getProgram() { return readMapBody(getBody().front()); }

LogicalResult YieldOp::verify() {
  const unsigned results = (*this)->getParentOp()->getNumResults();
  if (getNumOperands() == results)
    return success();
  return emitOpError("has ") << getNumOperands() << " values for " << results
                             << " results; give one for each";
}

LogicalResult ActivateOp::verify() {
  if (scalar::findFunction(getFunction()) == nullptr)
    return emitOpError("has no function '")
           << getFunction() << "'; use "
           << llvm::join(llvm::map_range(scalar::namedFunctions,
                                         [](const auto &each) { return StringRef(each.name); }),
                         ", ")
           << ", or write a tpo.map";
  if (getMultiplier() && failed(verifyWidth(*this, "multiplier", getMultiplier().getType(),
                                            getWidth(getInput().getType()))))
    return failure();
  return verifyResultAndLayouts(*this);
}

scalar::Program ActivateOp::getProgram() {
  return scalar::parse(
      scalar::Activation(*scalar::findFunction(getFunction()), getMultiplier() != nullptr).body());
}

LogicalResult MulOp::verify() {
  if (failed(
          verifyWidth(*this, "second operand", getRhs().getType(), getWidth(getLhs().getType()))))
    return failure();
  return verifyResultAndLayouts(*this);
}

scalar::Program MulOp::getProgram() { return scalar::parse("y0 = x0 * x1"); }

LogicalResult ScaleOp::verify() {
  if (!std::isfinite(roundToF32(getFactor())))
    return emitOpError("expects its factor to be finite as an f32");
  return verifyResultAndLayouts(*this);
}

scalar::Program ScaleOp::getProgram() {
  scalar::Program program;
  program.yield({program.input(0) * program.constant(roundToF32(getFactor()))});
  return program;
}

LogicalResult SoftCapOp::verify() {
  if (!std::isnormal(roundToF32(getCap())) || getCap().isNegative())
    return emitOpError("expects its cap to be finite and positive");
  return verifyResultAndLayouts(*this);
}

scalar::Program SoftCapOp::getProgram() {
  scalar::Program program;
  const scalar::Term cap = program.constant(roundToF32(getCap()));
  program.yield({cap * compute(scalar::Op::Tanh, program.input(0) / cap)});
  return program;
}

} // namespace tpo
