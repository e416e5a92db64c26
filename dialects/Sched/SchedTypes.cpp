#include "Sched/SchedOps.h"

#include "plan/Limits.h"

#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace tpo;
using namespace tpo::sched;

namespace tpo::plan {
// NOLINTNEXTLINE(readability-identifier-naming): LLVM looks for this name.
static llvm::hash_code hash_value(const Extent &extent) {
  return llvm::hash_combine(extent.size, extent.unit);
}
} // namespace tpo::plan

namespace {

ParseResult parseElement(AsmParser &parser, std::optional<plan::DType> &element) {
  return succeeded(parser.parseOptionalKeyword("x")) ? parseEnum(parser, element.emplace())
                                                     : ParseResult::success();
}

void printElement(AsmPrinter &printer, std::optional<plan::DType> element) {
  if (element)
    printer << " x " << plan::toString(*element);
}

ParseResult parseExtent(AsmParser &parser, plan::Extent &extent) {
  return failure(
      parser.parseInteger(extent.size) ||
      (succeeded(parser.parseOptionalKeyword("by")) && parser.parseInteger(extent.unit)));
}

void printExtent(AsmPrinter &printer, plan::Extent extent) {
  printer << extent.size;
  if (extent.isSplit())
    printer << " by " << extent.unit;
}

ParseResult parseParts(AsmParser &parser, SmallVectorImpl<plan::Extent> &parts) {
  return parser.parseCommaSeparatedList(AsmParser::Delimiter::Square,
                                        [&] { return parseExtent(parser, parts.emplace_back()); });
}

void printParts(AsmPrinter &printer, ArrayRef<plan::Extent> parts) {
  printer << '[';
  llvm::interleaveComma(parts, printer, [&](plan::Extent part) { printExtent(printer, part); });
  printer << ']';
}

ParseResult parseBlock(AsmParser &parser, int &block) {
  block = plan::Rows::allBlocks;
  if (succeeded(parser.parseOptionalKeyword("window")))
    return success();
  const SMLoc location = parser.getCurrentLocation();
  if (parser.parseOptionalKeyword("block") || parser.parseInteger(block) || block < 0)
    return parser.emitError(location, "expected window, or block and an index from 0");
  return success();
}

void printBlock(AsmPrinter &printer, int block) {
  if (block == plan::Rows::allBlocks)
    printer << "window";
  else
    printer << "block " << block;
}

constexpr std::array<std::pair<StringLiteral, int>, 3> namedShards{
    {{"all", plan::Rows::allShards}, {"own", 0}, {"receiver", plan::Rows::receiverShard}}};

ParseResult parseShard(AsmParser &parser, int &shard) {
  for (auto [name, value] : namedShards)
    if (succeeded(parser.parseOptionalKeyword(name))) {
      shard = value;
      return success();
    }
  const SMLoc location = parser.getCurrentLocation();
  if (parser.parseOptionalKeyword("peer") || parser.parseInteger(shard) || shard < 1)
    return parser.emitError(location, "expected all, own, receiver, or peer and a distance from 1");
  return success();
}

void printShard(AsmPrinter &printer, int shard) {
  for (auto [name, value] : namedShards)
    if (shard == value) {
      printer << name;
      return;
    }
  printer << "peer " << shard;
}

LogicalResult verifyExtents(function_ref<InFlightDiagnostic()> emitError,
                            ArrayRef<plan::Extent> extents) {
  if (extents.empty())
    return emitError() << "a shape needs at least one part";
  for (const plan::Extent &extent : extents) {
    if (extent.size < 1 || extent.size > plan::limits::width)
      return emitError() << "a width of " << extent.size << " is not between 1 and "
                         << plan::limits::width;
    if (extent.unit < 0 || (extent.isSplit() && extent.size % extent.unit != 0))
      return emitError() << "a width of " << extent.size << " is not a whole number of units of "
                         << extent.unit;
  }
  return success();
}

} // namespace

#define GET_TYPEDEF_CLASSES
#include "Sched/SchedTypes.cpp.inc"

#define GET_ATTRDEF_CLASSES
#include "Sched/SchedAttrs.cpp.inc"

LogicalResult BufferType::verify(function_ref<InFlightDiagnostic()> emitError,
                                 plan::RowSpace /*space*/, ArrayRef<plan::Extent> parts,
                                 std::optional<plan::DType> /*element*/) {
  return verifyExtents(emitError, parts);
}

LogicalResult WeightType::verify(function_ref<InFlightDiagnostic()> emitError,
                                 ArrayRef<plan::Extent> parts, plan::Extent columns,
                                 std::optional<plan::DType> /*element*/) {
  return failure(failed(verifyExtents(emitError, parts)) ||
                 failed(verifyExtents(emitError, columns)));
}

void SchedDialect::registerTypesAndAttributes() {
  addTypes<
#define GET_TYPEDEF_LIST
#include "Sched/SchedTypes.cpp.inc"
      >();
  addAttributes<
#define GET_ATTRDEF_LIST
#include "Sched/SchedAttrs.cpp.inc"
      >();
}
