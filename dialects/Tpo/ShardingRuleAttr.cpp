// The syntax of #tpo.sharding_rule.
#include "Tpo/Layout.h"
#include "Tpo/TpoDialect.h"

#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;

namespace tpo {
namespace {

ParseResult parsePlacement(AsmParser &parser, SmallVectorImpl<int8_t> &signature) {
  const SMLoc location = parser.getCurrentLocation();
  std::string text;
  if (parser.parseKeywordOrString(&text))
    return failure();
  if (succeeded(parser.parseOptionalLess())) {
    int64_t dim = 0;
    if (parser.parseInteger(dim) || parser.parseGreater())
      return failure();
    text += "<" + std::to_string(dim) + ">";
  }
  using enum Placement;
  for (const Placement placement : {Replicated, Split0, Split1, Partial})
    if (text == stringifyPlacement(placement)) {
      signature.push_back(static_cast<int8_t>(placement));
      return success();
    }
  return parser.emitError(location, "there is no layout '")
         << text << "'; use replicated, split<0>, split<1> or partial";
}

} // namespace

Attribute ShardingRuleAttr::parse(AsmParser &parser, Type /*type*/) {
  const SMLoc location = parser.getCurrentLocation();
  SmallVector<DenseI8ArrayAttr> signatures;
  int64_t unit = 1;
  bool mixesTokens = false;
  const auto parseEntry = [&]() -> ParseResult {
    if (succeeded(parser.parseOptionalKeyword("unit")))
      return failure(parser.parseEqual() || parser.parseInteger(unit));
    if (succeeded(parser.parseOptionalKeyword("mixes_tokens"))) {
      mixesTokens = true;
      return success();
    }
    if (failed(parser.parseOptionalLParen()))
      return parser.emitError(parser.getCurrentLocation(),
                              "expected a signature in parentheses, 'unit' or 'mixes_tokens'");
    SmallVector<int8_t> signature;
    const auto parseOne = [&] { return parsePlacement(parser, signature); };
    if (parser.parseCommaSeparatedList(parseOne) || parser.parseRParen() || parser.parseArrow() ||
        parseOne())
      return failure();
    signatures.push_back(DenseI8ArrayAttr::get(parser.getContext(), signature));
    return success();
  };
  if (parser.parseCommaSeparatedList(AsmParser::Delimiter::LessGreater, parseEntry))
    return {};
  return parser.getChecked<ShardingRuleAttr>(
      location, parser.getContext(), ArrayRef<DenseI8ArrayAttr>(signatures), unit, mixesTokens);
}

void ShardingRuleAttr::print(AsmPrinter &printer) const {
  const auto nameOf = [](int8_t code) { return stringifyPlacement(static_cast<Placement>(code)); };
  SmallVector<std::string> entries;
  for (const ArrayRef<int8_t> signature : getSignatures())
    entries.push_back("(" + llvm::join(llvm::map_range(signature.drop_back(), nameOf), ", ") +
                      ") -> " + nameOf(signature.back()).str());
  if (getUnit() != 1)
    entries.push_back("unit = " + std::to_string(getUnit()));
  if (getMixesTokens())
    entries.emplace_back("mixes_tokens");
  printer << '<' << llvm::join(entries, ", ") << '>';
}

LogicalResult ShardingRuleAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                                       ArrayRef<DenseI8ArrayAttr> signatures, int64_t unit,
                                       bool /*mixesTokens*/) {
  if (unit < 1)
    return emitError() << "expected a positive unit, not " << unit;
  if (llvm::any_of(signatures, [](DenseI8ArrayAttr each) { return each.size() < 2; }))
    return emitError() << "a signature needs an operand and a result";
  return success();
}

} // namespace tpo
