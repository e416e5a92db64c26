// Names that the parser reads as other ops. Nothing prints them.
#include "Tpo/EnumSyntax.h"
#include "Tpo/Ops/MapBody.h"
#include "Tpo/TpoOps.h"
#include "kernels/map/Activations.h"

using namespace mlir;

namespace tpo {
namespace {

ParseResult parseOffsetRmsNorm(OpAsmParser &parser, OperationState &state) {
  const SMLoc loc = parser.getCurrentLocation();
  SmallVector<OpAsmParser::UnresolvedOperand> operands;
  FloatAttr epsilon;
  FunctionType type;
  if (parser.parseOperandList(operands, 2) || parser.parseKeyword("epsilon") ||
      parser.parseEqual() || parser.parseAttribute(epsilon, parser.getBuilder().getF64Type()) ||
      parser.parseOptionalAttrDict(state.attributes) || parser.parseColonType(type))
    return failure();
  state.name = OperationName(RmsNormOp::getOperationName(), parser.getContext());
  state.addTypes(type.getResults());
  auto &properties = state.getOrAddProperties<RmsNormOp::Properties>();
  properties.epsilon = epsilon;
  properties.offset = parser.getBuilder().getF64FloatAttr(1);
  return parser.resolveOperands(operands, type.getInputs(), loc, state.operands);
}

/// A tpo.map from the result's gradient, the input and any multiplier, to a gradient for each.
ParseResult parseActivateGrad(OpAsmParser &parser, OperationState &state) {
  const SMLoc loc = parser.getCurrentLocation();
  plan::Activation function{};
  SmallVector<OpAsmParser::UnresolvedOperand> operands;
  SmallVector<Type> types;
  if (parseEnum(parser, function) || parser.parseOperandList(operands) ||
      parser.parseOptionalAttrDict(state.attributes) || parser.parseColonTypeList(types) ||
      parser.parseArrow() || parser.parseTypeList(state.types) ||
      parser.resolveOperands(operands, types, loc, state.operands))
    return failure();
  if (operands.size() != 2 && operands.size() != 3)
    return parser.emitError(loc, "expected a gradient, an input and any multiplier");

  MLIRContext *context = parser.getContext();
  state.name = OperationName(MapOp::getOperationName(), context);
  Block &body = state.addRegion()->emplaceBlock();
  while (body.getNumArguments() < operands.size())
    body.addArgument(Float32Type::get(context), state.location);
  writeMapBody(scalar::Activation(function, /*isGated=*/operands.size() == 3).gradient(), body,
               state.location);
  return success();
}

} // namespace

std::optional<Dialect::ParseOpHook> TpoDialect::getParseOperationHook(StringRef name) const {
  if (name == "tpo.offset_rms_norm")
    return ParseOpHook(parseOffsetRmsNorm);
  if (name == "tpo.activate_grad")
    return ParseOpHook(parseActivateGrad);
  return std::nullopt;
}

} // namespace tpo
