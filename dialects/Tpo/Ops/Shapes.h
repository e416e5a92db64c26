// Checks of shapes and attributes that an op shares with its gradient, or with other ops.
#pragma once

#include "Tpo/Interfaces/ShardingRule.h"
#include "Tpo/TpoDialect.h"

namespace tpo {

/// `role` names the tensor in the message.
llvm::LogicalResult verifyWidth(mlir::Operation *op, llvm::StringRef role, mlir::Type tensor,
                                int64_t expected);

llvm::LogicalResult verifyNorm(mlir::Operation *op, mlir::Value input, mlir::Value weight,
                               const llvm::APFloat &epsilon, double offset = 0);

/// `scaling` may be null.
llvm::LogicalResult verifyRotary(mlir::Operation *op, mlir::Value input, int64_t headDim,
                                 int64_t rotaryDim, const llvm::APFloat &base,
                                 RotaryScalingAttr scaling);

/// Attention's `scale` and `soft_cap`. Either may be null.
llvm::LogicalResult verifyScores(mlir::Operation *op, mlir::FloatAttr scale,
                                 mlir::FloatAttr softCap);

/// `stats` may be null.
llvm::LogicalResult verifyAttention(mlir::Operation *op, mlir::Value query, mlir::Value key,
                                    mlir::Value stats, int64_t headDim);

/// Ends the verifier of an op whose result has its first operand's shape.
llvm::LogicalResult verifyResultAndLayouts(ShardingOpInterface op);

/// Reports an error that lists the rank counts that would work, unless `tp` does.
llvm::LogicalResult checkHeadSplit(mlir::Location loc, int64_t heads, int64_t kvHeads, int64_t tp);

} // namespace tpo
