// The dialect and its generated op classes. Their hand-written parts are in other files, which
// therefore compile quickly.
#include "Sched/SchedOps.h"
#include "Tpo/KnownProperties.h"

using namespace mlir;
using namespace tpo::sched;
using namespace tpo::sched::detail;

#include "Sched/SchedDialect.cpp.inc"
#include "Sched/SchedInterfaces.cpp.inc"

static ParseResult parseKeyword(OpAsmParser &parser, StringAttr &keyword) {
  StringRef text;
  if (parser.parseKeyword(&text))
    return failure();
  keyword = parser.getBuilder().getStringAttr(text);
  return success();
}

static void printKeyword(OpAsmPrinter &printer, Operation * /*op*/, StringAttr keyword) {
  printer << keyword.getValue();
}

constexpr auto parseArena = tpo::EnumDirective<tpo::plan::Arena>::parse;
constexpr auto printArena = tpo::EnumDirective<tpo::plan::Arena>::print;
constexpr auto parseRole = tpo::EnumDirective<tpo::plan::Tensor::Role>::parse;
constexpr auto printRole = tpo::EnumDirective<tpo::plan::Tensor::Role>::print;

#define GET_OP_CLASSES
#include "Sched/SchedOps.cpp.inc"

namespace {

/// Steps repeat the same few types, so they are printed once, under short names.
struct TypeAliases : OpAsmDialectInterface {
  using OpAsmDialectInterface::OpAsmDialectInterface;

  AliasResult getAlias(Attribute /*attribute*/, raw_ostream & /*name*/) const override {
    return AliasResult::NoAlias;
  }

  AliasResult getAlias(Type type, raw_ostream &name) const override {
    if (auto buffer = dyn_cast<BufferType>(type))
      name << tpo::plan::toString(buffer.getSpace());
    else if (auto weight = dyn_cast<WeightType>(type))
      name << (weight.getColumns().size == 1 ? "vector" : "weight");
    else
      return AliasResult::NoAlias;
    return AliasResult::FinalAlias;
  }
};

} // namespace

void SchedDialect::initialize() {
  registerTypesAndAttributes();
  addOperationsWithKnownProperties<
#define GET_OP_LIST
#include "Sched/SchedOps.cpp.inc"
      >(*this);
  addInterfaces<TypeAliases>();
}
