// What the verifiers of several steps have in common. An absent operand passes every check.
#pragma once

#include "Sched/SchedOps.h"

namespace tpo::sched::detail {

int tpOf(mlir::Operation *step);
llvm::ArrayRef<plan::Extent> partsOf(mlir::Value buffer);
/// Whether `output` has the columns of `input * weight^T`.
bool isProductOf(mlir::Value output, mlir::Value input, WeightType weight);

/// A kernel touches the same rows of every operand.
llvm::SmallVector<Access> kernelAccesses(RowsAttr rows, mlir::ValueRange reads,
                                         mlir::ValueRange writes);
/// Adds the read of every peer's slot.
llvm::SmallVector<Access> withInbox(llvm::SmallVector<Access> accesses, RowsAttr rows,
                                    mlir::Value inbox);

mlir::LogicalResult verifySameColumns(mlir::Operation *op, mlir::Value first,
                                      mlir::ValueRange others);
mlir::LogicalResult verifyVector(mlir::Operation *op, mlir::Value vector,
                                 llvm::ArrayRef<plan::Extent> parts);
/// `inbox` must hold the peers' counterparts of these rows of `own`.
mlir::LogicalResult verifyInbox(mlir::Operation *op, RowsAttr rows, mlir::Value own,
                                mlir::Value inbox);
/// For operands that are no activations, such as ids and losses.
mlir::LogicalResult verifyHolds(mlir::Operation *op, mlir::Value buffer, plan::Extent columns,
                                plan::Element element);
mlir::LogicalResult verifySections(mlir::Operation *op, mlir::ArrayAttr sections,
                                   mlir::ValueRange reads, mlir::ValueRange norms,
                                   mlir::ValueRange writes);
mlir::LogicalResult verifyAttentionStats(mlir::Operation *op, mlir::Value stats, mlir::Value query,
                                         uint64_t headDim);

} // namespace tpo::sched::detail
