#pragma once

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/BuiltinOps.h"

namespace tpo {

struct CalledRegion {
  mlir::func::FuncOp function;
  int64_t calls = 0;
};

/// Regions that pass each other tensors in block order, or a flow's shards, and so must cut their
/// rows alike.
using CalledRegions = llvm::SmallVector<CalledRegion, 2>;

/// Puts every region of the module in one group. Groups and their members are in the module's
/// order.
std::vector<CalledRegions> findRegionGroups(mlir::ModuleOp module);

} // namespace tpo
