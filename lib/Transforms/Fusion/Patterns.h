#pragma once

#include "Tpo/TpoOps.h"

#include "mlir/IR/PatternMatch.h"

namespace tpo {

void populateGemmPatterns(mlir::RewritePatternSet &patterns);
/// These two include the gradients' patterns.
void populateReduceAddNormPatterns(mlir::RewritePatternSet &patterns);
void populateQkNormRopePatterns(mlir::RewritePatternSet &patterns);
/// One `qk_norm_rope_grad` for all the parts of a pack.
void populatePackPatterns(mlir::RewritePatternSet &patterns);

/// Whether `op` stands in a function, and not in a fused op.
bool isUnfused(mlir::Operation *op);

/// The op that alone reads the result of `op`, if it is not yet fused.
mlir::Operation *getSoleUser(mlir::Operation *op);

/// The ops that read any of `values` and are not yet fused, in program order.
llvm::SmallVector<mlir::Operation *> getUnfusedUsers(mlir::ValueRange values);

/// Moves `ops`, in this order, into a new op named `fused` at the rewriter's insertion point. Its
/// results are those of theirs that they do not keep among themselves.
void fuse(mlir::PatternRewriter &rewriter, llvm::StringRef fused,
          llvm::ArrayRef<mlir::Operation *> ops);

} // namespace tpo
