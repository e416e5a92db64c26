#pragma once

#include "plan/Plan.h"

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/OpDefinition.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/IR/SymbolTable.h"

namespace tpo::sched {

/// One read or write of a buffer, as the rank whose memory it is sees it.
struct Access {
  /// A whole buffer, never a `sched.part`.
  mlir::Value buffer;
  /// In an inbox, `shard` names the peer whose slot it is.
  plan::Rows rows;
  bool isWrite = false;
  /// How far away the rank that runs the step is.
  int actor = 0;
};

/// Whether two sets of rows of one buffer have a piece in common.
inline bool overlap(plan::Rows lhs, plan::Rows rhs) {
  return lhs.block == rhs.block && (lhs.shard == rhs.shard || lhs.shard == plan::Rows::allShards ||
                                    rhs.shard == plan::Rows::allShards);
}

/// Looks through a `sched.part`.
mlir::Value getWholeBuffer(mlir::Value view);

/// The distances 1 to tp - 1.
llvm::SmallVector<int> getAllPeers(int tp);

namespace detail {
mlir::LogicalResult verifyStep(mlir::Operation *op);
} // namespace detail

} // namespace tpo::sched

#include "Sched/SchedDialect.h.inc"
#include "Sched/SchedEnums.h.inc"
#include "Sched/SchedInterfaces.h.inc"

#define GET_TYPEDEF_CLASSES
#include "Sched/SchedTypes.h.inc"

#define GET_ATTRDEF_CLASSES
#include "Sched/SchedAttrs.h.inc"

#define GET_OP_CLASSES
#include "Sched/SchedOps.h.inc"
