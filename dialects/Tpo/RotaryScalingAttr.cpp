#include "Tpo/TpoDialect.h"

#include "mlir/IR/DialectImplementation.h"
#include "plan/Plan.h"
#include "llvm/ADT/StringExtras.h"

#include <cmath>

using namespace mlir;

namespace tpo {
namespace {

using plan::RotaryScaling;
using Kind = RotaryScaling::Kind;

constexpr std::array<std::pair<StringLiteral, double RotaryScaling::*>, 6> reals{
    {{"factor", &RotaryScaling::factor},
     {"low_freq_factor", &RotaryScaling::lowFreqFactor},
     {"high_freq_factor", &RotaryScaling::highFreqFactor},
     {"beta_fast", &RotaryScaling::betaFast},
     {"beta_slow", &RotaryScaling::betaSlow},
     {"attention_factor", &RotaryScaling::attentionFactor}}};

ParseResult parseKind(AsmParser &parser, Kind &kind) {
  const SMLoc start = parser.getCurrentLocation();
  StringRef name;
  if (parser.parseKeyword(&name))
    return failure();
  const std::optional<Kind> found = plan::fromString<Kind>(name);
  if (!found)
    return parser.emitError(start, "unknown rotary scaling '")
           << name << "'; use linear, llama3, yarn or listed";
  kind = *found;
  return success();
}

ParseResult parseField(AsmParser &parser, RotaryScaling &scaling) {
  const SMLoc start = parser.getCurrentLocation();
  StringRef key;
  if (parser.parseKeyword(&key) || parser.parseEqual())
    return failure();
  if (key == "original_positions")
    return parser.parseInteger(scaling.originalPositions);
  if (key == "truncates")
    return parser.parseInteger(scaling.truncates);
  if (key == "frequencies")
    return parser.parseCommaSeparatedList(AsmParser::Delimiter::Square, [&] {
      return parser.parseFloat(scaling.frequencies.emplace_back());
    });
  for (const auto &[name, field] : reals)
    if (key == name)
      return parser.parseFloat(scaling.*field);
  return parser.emitError(start, "unknown key '")
         << key << "'; use " << llvm::join(llvm::make_first_range(reals), ", ")
         << ", original_positions, truncates or frequencies";
}

} // namespace

llvm::hash_code plan::hash_value(const RotaryScaling &scaling) {
  return llvm::hash_combine(scaling.kind, APFloat(scaling.factor), scaling.originalPositions);
}

// NOLINTBEGIN(performance-unnecessary-value-param): TableGen declares it.
LogicalResult RotaryScalingAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                                        RotaryScaling value) {
  if (value.kind == Kind::None)
    return emitError() << "a rotary scaling needs a kind; use linear, llama3, yarn or listed";
  for (const auto &[name, field] : reals)
    if (!std::isfinite(value.*field) || value.*field <= 0)
      return emitError() << "expected " << name << " to be finite and positive";
  if ((value.kind == Kind::Listed) == value.frequencies.empty())
    return emitError() << "expected frequencies with the kind listed, and with no other";
  for (const double frequency : value.frequencies)
    if (!std::isfinite(static_cast<float>(frequency)))
      return emitError() << "expected frequencies to be finite as an f32";
  if ((value.kind == Kind::Llama3 || value.kind == Kind::Yarn) && value.originalPositions < 1)
    return emitError() << "expected a positive original_positions, the length of first training";
  if (value.highFreqFactor <= value.lowFreqFactor)
    return emitError() << "expected high_freq_factor to be above low_freq_factor";
  return success();
}
// NOLINTEND(performance-unnecessary-value-param)

Attribute RotaryScalingAttr::parse(AsmParser &parser, Type /*type*/) {
  const SMLoc start = parser.getCurrentLocation();
  RotaryScaling scaling;
  if (parser.parseLess() || parseKind(parser, scaling.kind))
    return {};
  while (succeeded(parser.parseOptionalComma()))
    if (parseField(parser, scaling))
      return {};
  if (parser.parseGreater())
    return {};
  return parser.getChecked<RotaryScalingAttr>(start, parser.getContext(), scaling);
}

void RotaryScalingAttr::print(AsmPrinter &printer) const {
  const RotaryScaling usual;
  const RotaryScaling scaling = getValue();
  printer << "<" << plan::toString(scaling.kind);
  for (const auto &[name, field] : reals)
    if (scaling.*field != usual.*field)
      printer << ", " << name << " = " << scaling.*field;
  if (scaling.originalPositions != usual.originalPositions)
    printer << ", original_positions = " << scaling.originalPositions;
  if (!scaling.truncates)
    printer << ", truncates = false";
  if (!scaling.frequencies.empty()) {
    printer << ", frequencies = [";
    llvm::interleaveComma(scaling.frequencies, printer);
    printer << "]";
  }
  printer << ">";
}

} // namespace tpo
