// The generated op classes, and the directives that leave out a type that repeats an earlier one.
#include "Tpo/Interfaces/Adjoints.h"
#include "Tpo/Interfaces/Maps.h"
#include "Tpo/TpoOps.h"

using namespace mlir;

namespace tpo {
namespace {

ParseResult parseFunctionName(OpAsmParser &parser, StringAttr &name) {
  std::string keyword;
  if (parser.parseKeywordOrString(&keyword))
    return failure();
  name = parser.getBuilder().getStringAttr(keyword);
  return success();
}

void printFunctionName(OpAsmPrinter &printer, Operation * /*op*/, StringAttr name) {
  printer.printKeywordOrString(name);
}

ParseResult parseOperandType(OpAsmParser &parser, Type usual, Type &type) {
  type = usual;
  return succeeded(parser.parseOptionalComma()) ? parser.parseType(type) : ParseResult::success();
}

void printOperandType(OpAsmPrinter &printer, Operation * /*op*/, Type usual, Type type) {
  if (type != usual)
    printer << ", " << type;
}

ParseResult parseOptionalOperandType(OpAsmParser &parser, Type usual,
                                     const std::optional<OpAsmParser::UnresolvedOperand> &operand,
                                     Type &type) {
  return operand ? parseOperandType(parser, usual, type) : ParseResult::success();
}

void printOptionalOperandType(OpAsmPrinter &printer, Operation *op, Type usual, Value operand,
                              Type type) {
  if (operand)
    printOperandType(printer, op, usual, type);
}

/// They are all f32, but MLIR's other terminators spell theirs out, so people do here.
ParseResult parseScalarTypes(OpAsmParser &parser, ArrayRef<OpAsmParser::UnresolvedOperand> values,
                             SmallVectorImpl<Type> &types) {
  if (parser.parseOptionalColonTypeList(types))
    return failure();
  if (types.empty())
    types.assign(values.size(), parser.getBuilder().getF32Type());
  return success();
}

void printScalarTypes(OpAsmPrinter & /*printer*/, Operation * /*op*/, ValueRange /*values*/,
                      TypeRange /*types*/) {}

ParseResult parseResultType(OpAsmParser &parser, Type usual, Type &type) {
  type = usual;
  return succeeded(parser.parseOptionalArrow()) ? parser.parseType(type) : ParseResult::success();
}

void printResultType(OpAsmPrinter &printer, Operation * /*op*/, Type usual, Type type) {
  if (type != usual)
    printer << " -> " << type;
}

} // namespace
} // namespace tpo

#define GET_OP_CLASSES
#include "Tpo/TpoOps.cpp.inc"
