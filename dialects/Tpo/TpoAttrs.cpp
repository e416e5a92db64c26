#include "Tpo/TpoDialect.h"

#include "mlir/IR/DialectImplementation.h"
#include "plan/Limits.h"
#include "plan/Strategies.h"

using namespace mlir;

namespace tpo {

LogicalResult PartialAttr::verifyEncoding(ArrayRef<int64_t> shape, Type /*elementType*/,
                                          function_ref<InFlightDiagnostic()> emitError) const {
  if (shape.empty() || ShapedType::isStatic(shape.front()))
    return emitError() << "only an activation can be partial; use replicated or split";
  return success();
}

LogicalResult SplitAttr::verify(function_ref<InFlightDiagnostic()> emitError, int64_t dim,
                                int64_t unit) {
  if (dim != 0 && dim != 1)
    return emitError() << "cannot split dimension " << dim << "; use 0 or 1";
  if (unit < 1)
    return emitError() << "expected a positive unit, not " << unit;
  return success();
}

LogicalResult SplitAttr::verifyEncoding(ArrayRef<int64_t> shape, Type /*elementType*/,
                                        function_ref<InFlightDiagnostic()> emitError) const {
  if (std::cmp_greater_equal(getDim(), shape.size()))
    return emitError() << "a tensor of rank " << shape.size() << " has no dimension " << getDim()
                       << " to split";
  const int64_t size = shape[getDim()];
  if (ShapedType::isDynamic(size) && getUnit() != 1)
    return emitError() << "tokens are split as each batch says; leave out the unit";
  if (ShapedType::isStatic(size) && size % getUnit() != 0)
    return emitError() << "expected unit = " << getUnit() << " to divide the dimension's size, "
                       << size;
  return success();
}

LogicalResult SourceAttr::verify(function_ref<InFlightDiagnostic()> emitError, StringRef name,
                                 int64_t first, int64_t rows, bool /*transposed*/) {
  if (name.empty())
    return emitError() << "the source has an empty name; use the tensor's name in the checkpoint";
  if (first < 0 || first >= rows)
    return emitError() << "first_row = " << first << " is not among " << rows
                       << " stored rows; count them from 0";
  return success();
}

LogicalResult ScheduleAttr::verify(function_ref<InFlightDiagnostic()> emitError, StringRef strategy,
                                   int64_t upTo, ArrayRef<int64_t> blocks, int64_t align,
                                   bool /*oneShot*/) {
  if (!plan::isStrategyName(strategy))
    return emitError() << "'" << strategy << "' cannot name a strategy; " << plan::strategyNameRule;
  const auto verifyRange = [&](StringRef what, int64_t value, int64_t most) -> LogicalResult {
    if (value >= 1 && value <= most)
      return success();
    return emitError() << "expected " << what << " from 1 to " << most << ", not " << value;
  };
  if (failed(verifyRange("up_to", upTo, plan::limits::tokens)) ||
      failed(verifyRange("align", align, plan::limits::tokens)) ||
      failed(verifyRange("a block count", std::ssize(blocks), plan::limits::blocks)))
    return failure();
  for (const int64_t share : blocks)
    if (failed(verifyRange("a block's share", share, plan::limits::blockShare)))
      return failure();
  if (strategy == plan::strategies::serial && blocks.size() != 1)
    return emitError() << "a serial schedule has one block; leave out blocks, or use pipelined";
  return success();
}

Attribute ScheduleAttr::parse(AsmParser &parser, Type /*type*/) {
  const SMLoc start = parser.getCurrentLocation();
  StringRef name;
  if (parser.parseLess() || parser.parseKeyword(&name))
    return {};

  int64_t upTo = 0;
  if (parser.parseComma() || parser.parseKeyword("up_to") || parser.parseEqual() ||
      parser.parseInteger(upTo))
    return {};
  bool hasMore = succeeded(parser.parseOptionalComma());

  SmallVector<int64_t> blocks = {1};
  if (hasMore && succeeded(parser.parseOptionalKeyword("blocks"))) {
    blocks.clear();
    const auto parseShare = [&] { return parser.parseInteger(blocks.emplace_back()); };
    if (parser.parseEqual() ||
        parser.parseCommaSeparatedList(AsmParser::Delimiter::Square, parseShare))
      return {};
    hasMore = succeeded(parser.parseOptionalComma());
  }

  int64_t align = 1;
  const bool onlyOneShot = hasMore && succeeded(parser.parseOptionalKeyword("one_shot"));
  hasMore = hasMore && !onlyOneShot;
  if (hasMore &&
      (parser.parseKeyword("align") || parser.parseEqual() || parser.parseInteger(align)))
    return {};
  hasMore = hasMore && succeeded(parser.parseOptionalComma());
  if ((hasMore && parser.parseKeyword("one_shot")) || parser.parseGreater())
    return {};
  return parser.getChecked<ScheduleAttr>(start, parser.getContext(), name, upTo,
                                         ArrayRef<int64_t>(blocks), align, onlyOneShot || hasMore);
}

void ScheduleAttr::print(AsmPrinter &printer) const {
  printer << "<" << getStrategy() << ", up_to = " << getUpTo();
  if (getBlocks() != ArrayRef<int64_t>{1})
    printer << ", blocks = [" << getBlocks() << "]";
  if (getAlign() != 1)
    printer << ", align = " << getAlign();
  if (getOneShot())
    printer << ", one_shot";
  printer << ">";
}

} // namespace tpo
