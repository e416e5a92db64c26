// Turns one tpo function into a sched function. Choosing a schedule and expanding it both go
// through here, so what is simulated is what is emitted.
#pragma once

#include "PlanShapes.h"
#include "Sched/SchedOps.h"
#include "ValueNames.h"

namespace tpo {

/// Reports a module that has not been sharded, or whose regions have not been formed.
mlir::LogicalResult checkReadyToSchedule(mlir::ModuleOp module);

/// Whether `function` is a private one that can be cut at any row, and so has a choice of schedule.
bool isRegion(mlir::func::FuncOp function);

/// Records on the module what its schedules were chosen for.
void setTarget(mlir::ModuleOp module, llvm::StringRef cluster, int64_t maxTokens);

/// An empty plan for `module`, which must have passed `checkReadyToSchedule`. `builder` is moved
/// into it.
sched::PlanOp createPlan(mlir::OpBuilder &builder, mlir::ModuleOp module, int64_t maxTokens,
                         llvm::StringRef cluster);

struct ExpandedFunction {
  sched::FunctionOp op;
  /// For each of its weights, the numbers of the source's arguments that are stacked in it.
  llvm::SmallVector<llvm::SmallVector<unsigned, 3>> weights;
  /// Null for a candidate, which nobody reads.
  const ValueNames *names = nullptr;
};

/// The new function takes the source's data as its inputs, in order, and has one variant
/// for each schedule. The source's kernels must be fused, and `builder` must point into a plan.
mlir::FailureOr<ExpandedFunction> expandFunction(mlir::OpBuilder &builder,
                                                 mlir::func::FuncOp source,
                                                 llvm::ArrayRef<ScheduleAttr> schedules,
                                                 const ValueNames *names = nullptr);

} // namespace tpo
