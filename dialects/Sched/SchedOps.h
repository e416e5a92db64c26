#pragma once

#include "Tpo/Interfaces/KernelUse.h"
#include "Tpo/KnownAttributes.h"
#include "Tpo/TpoDialect.h"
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
  /// In either kind of inbox, `shard` names the peer whose slot it is.
  plan::Rows rows;
  bool isWrite = false;
  /// How far away the rank that runs the step is.
  int actor = 0;
};

/// Whether two sets of rows of one buffer have a piece in common.
inline bool overlap(plan::Rows lhs, plan::Rows rhs) {
  const auto meet = [](int left, int right, int all) {
    return left == right || left == all || right == all;
  };
  return meet(lhs.block, rhs.block, plan::Rows::allBlocks) &&
         meet(lhs.shard, rhs.shard, plan::Rows::allShards);
}

/// Whose rows a transfer moves to a buffer of this row space.
inline int getShardSentTo(plan::RowSpace space) {
  if (space == plan::RowSpace::WideInbox)
    return plan::Rows::allShards;
  return space == plan::RowSpace::Inbox ? plan::Rows::receiverShard : 0;
}

/// Looks through a `sched.part`.
mlir::Value getWholeBuffer(mlir::Value view);

/// What a buffer, a part or an argument of a function is called in the model. May be empty.
llvm::StringRef getModelName(mlir::Value value);

/// The distances 1 to tp - 1.
llvm::SmallVector<int> getAllPeers(int tp);

plan::DType getDType(mlir::Type type);

namespace detail {

mlir::LogicalResult verifyStep(mlir::Operation *op);

/// The custom directive for a launch's `name(%value : type)` operands.
mlir::ParseResult
parseArguments(mlir::OpAsmParser &parser, mlir::StringAttr kernel, mlir::ArrayAttr &names,
               llvm::SmallVectorImpl<mlir::OpAsmParser::UnresolvedOperand> &values,
               llvm::SmallVectorImpl<mlir::Type> &types);
void printArguments(mlir::OpAsmPrinter &printer, mlir::Operation *op, mlir::StringAttr kernel,
                    mlir::ArrayAttr names, mlir::ValueRange values, mlir::TypeRange types);

} // namespace detail

} // namespace tpo::sched

#include "Sched/SchedDialect.h.inc"
#include "Sched/SchedInterfaces.h.inc"

#define GET_TYPEDEF_CLASSES
#include "Sched/SchedTypes.h.inc"

#define GET_ATTRDEF_CLASSES
#include "Sched/SchedAttrs.h.inc"

#define GET_OP_CLASSES
#include "Sched/SchedOps.h.inc"
