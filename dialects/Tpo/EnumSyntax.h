// The plan's enumerations in IR: integer attributes that are written as keywords.
#pragma once

#include "plan/Enums.h"

#include "mlir/IR/Builders.h"
#include "mlir/IR/OpImplementation.h"
#include "llvm/ADT/StringExtras.h"

namespace tpo {

template <plan::NamedEnum Enum>
bool isCaseOf(mlir::Attribute attribute) {
  const auto integer = mlir::dyn_cast<mlir::IntegerAttr>(attribute);
  return integer && integer.getType().isSignlessInteger(32) &&
         integer.getValue().ult(namesOf(Enum()).size());
}

template <plan::NamedEnum Enum>
mlir::ParseResult parseEnum(mlir::AsmParser &parser, Enum &value) {
  const mlir::SMLoc location = parser.getCurrentLocation();
  std::string name;
  if (succeeded(parser.parseOptionalKeywordOrString(&name)))
    if (const std::optional<Enum> found = plan::fromString<Enum>(name)) {
      value = *found;
      return mlir::success();
    }
  return parser.emitError(location, "expected one of ") << llvm::join(namesOf(value), ", ");
}

template <plan::NamedEnum Enum>
void printEnum(mlir::AsmPrinter &printer, Enum value) {
  printer << plan::toString(value);
}

/// Makes the two functions of a custom directive for an op's attribute.
template <plan::NamedEnum Enum>
struct EnumDirective {
  static mlir::ParseResult parse(mlir::AsmParser &parser, mlir::IntegerAttr &attribute) {
    Enum value{};
    if (parseEnum(parser, value))
      return mlir::failure();
    attribute = parser.getBuilder().getI32IntegerAttr(static_cast<int32_t>(value));
    return mlir::success();
  }
  static void print(mlir::AsmPrinter &printer, mlir::Operation * /*op*/,
                    mlir::IntegerAttr attribute) {
    printEnum(printer, static_cast<Enum>(attribute.getInt()));
  }
};

constexpr auto parseActivation = EnumDirective<plan::Activation>::parse;
constexpr auto printActivation = EnumDirective<plan::Activation>::print;
constexpr auto parseGradient = EnumDirective<plan::Gradient>::parse;
constexpr auto printGradient = EnumDirective<plan::Gradient>::print;

} // namespace tpo
