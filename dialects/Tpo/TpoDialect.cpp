#include "Tpo/TpoDialect.h"

#include "Tpo/KnownProperties.h"
#include "Tpo/TpoOps.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/DialectImplementation.h"
#include "mlir/Interfaces/FunctionInterfaces.h"
#include "plan/Limits.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

#include "Tpo/TpoDialect.cpp.inc"

#define GET_ATTRDEF_CLASSES
#include "Tpo/TpoAttrs.cpp.inc"

#define GET_TYPEDEF_CLASSES
#include "Tpo/TpoTypes.cpp.inc"

namespace tpo {
namespace {

LogicalResult verifyString(Operation *op, NamedAttribute attribute) {
  auto text = dyn_cast<StringAttr>(attribute.getValue());
  if (text && !text.empty())
    return success();
  return op->emitError("expected ")
         << attribute.getName().getValue() << " to be a non-empty string";
}

/// Passes ask only whether it is there, so `= false` would mean true.
LogicalResult verifyFlag(Operation *op, NamedAttribute attribute) {
  if (isa<UnitAttr>(attribute.getValue()))
    return success();
  return op->emitError() << attribute.getName().getValue()
                         << " takes no value; give it or leave it out";
}

LogicalResult verifyCount(Operation *op, NamedAttribute attribute, int64_t most) {
  auto count = dyn_cast<IntegerAttr>(attribute.getValue());
  if (count && count.getType().isSignlessInteger() && count.getValue().sge(1) &&
      count.getValue().sle(most))
    return success();
  return op->emitError("expected ")
         << attribute.getName().getValue() << " to be an integer from 1 to " << most;
}

LogicalResult verifySchedules(Operation *op, Attribute value) {
  auto schedules = dyn_cast<ArrayAttr>(value);
  if (!schedules || schedules.empty() || !llvm::all_of(schedules, llvm::IsaPred<ScheduleAttr>))
    return op->emitError("expected tpo.schedules to be a non-empty array of #tpo.schedule");
  int64_t previous = 0;
  for (const ScheduleAttr schedule : schedules.getAsRange<ScheduleAttr>()) {
    if (schedule.getUpTo() <= previous)
      return op->emitError("tpo.schedules has up_to = ")
             << schedule.getUpTo() << " after up_to = " << previous << "; list them rising";
    previous = schedule.getUpTo();
  }
  return success();
}

LogicalResult verifyTensorAttribute(Operation *op, NamedAttribute attribute) {
  if (attribute.getName() == TpoDialect::savedAttrName ||
      attribute.getName() == TpoDialect::blockOrderAttrName)
    return verifyFlag(op, attribute);
  if (attribute.getName() != TpoDialect::nameAttrName)
    return op->emitError("unknown attribute ")
           << attribute.getName().getValue()
           << " on an argument or result; use tpo.name, tpo.saved or tpo.block_order";
  return verifyString(op, attribute);
}

} // namespace

void TpoDialect::initialize() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "Tpo/TpoAttrs.cpp.inc"
      >();
  addTypes<IdsType, LossesType, RoutingType, SequencesType, SlotsType, StatsType, TotalsType>();
  addOperationsWithKnownProperties<
#define GET_OP_LIST
#include "Tpo/TpoOps.cpp.inc"
      >(*this);
}

LogicalResult TpoDialect::verifyOperationAttribute(Operation *op, NamedAttribute attribute) {
  const StringRef name = attribute.getName();
  if (isa<ModuleOp>(op)) {
    if (name == modelAttrName || name == clusterAttrName)
      return verifyString(op, attribute);
    if (name == interleavedQkvAttrName)
      return verifyFlag(op, attribute);
    if (name == tpAttrName)
      return verifyCount(op, attribute, maxTp);
    if (name == maxTokensAttrName)
      return verifyCount(op, attribute, plan::limits::tokens);
    return op->emitError("unknown attribute ")
           << name
           << " on a module; use tpo.model, tpo.tp, tpo.cluster, tpo.max_tokens or "
              "tpo.interleaved_qkv";
  }
  if (!isa<FunctionOpInterface>(op))
    return op->emitError("attribute ") << name << " belongs on a module or a function";
  if (name == regionAttrName || name == attentionAttrName || name == wholeBatchAttrName ||
      name == backwardAttrName)
    return verifyFlag(op, attribute);
  if (name == labelAttrName)
    return verifyString(op, attribute);
  if (name == schedulesAttrName)
    return verifySchedules(op, attribute.getValue());
  return op->emitError("unknown attribute ")
         << name
         << " on a function; use tpo.schedules, tpo.label, tpo.region, tpo.attention, "
            "tpo.whole_batch or tpo.backward";
}

LogicalResult TpoDialect::verifyRegionArgAttribute(Operation *op, unsigned /*regionIndex*/,
                                                   unsigned /*argIndex*/,
                                                   NamedAttribute attribute) {
  return verifyTensorAttribute(op, attribute);
}

LogicalResult TpoDialect::verifyRegionResultAttribute(Operation *op, unsigned /*regionIndex*/,
                                                      unsigned /*resultIndex*/,
                                                      NamedAttribute attribute) {
  return verifyTensorAttribute(op, attribute);
}

} // namespace tpo
