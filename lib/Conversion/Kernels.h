// Groups a function's ops into the kernels that the runtime has. No strategy is involved yet.
#pragma once

#include "Tpo/TpoOps.h"
#include "plan/Extent.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

#include <variant>

namespace tpo {

/// Linears that share an input, as one product with their weights stacked.
struct GemmKernel {
  mlir::Value input;
  llvm::SmallVector<mlir::Value, 3> weights;
  /// Empty, or one for each weight.
  llvm::SmallVector<mlir::Value, 3> biases;
  llvm::SmallVector<mlir::Value, 3> outputs;
};

/// Any stretch of: reduce-scatter, bias, add, full-width norm. Absent values are null.
struct CombineKernel {
  /// A partial sum, if the kernel `reduces`.
  mlir::Value input;
  bool reduces = false;
  mlir::Value bias;
  mlir::Value residual;
  mlir::Value sum;
  RmsNormOp norm;
};

/// Per-head norms and rotary embeddings.
struct HeadsKernel {
  struct Section {
    mlir::Value input;
    RmsNormOp norm;
    RotaryOp rotary;
    /// The input itself, where the section only moves a result out of its packed buffer.
    mlir::Value output;
  };

  int64_t headDim = 0;
  llvm::SmallVector<Section, 3> sections;
};

struct Kernel {
  std::variant<GemmKernel, CombineKernel, HeadsKernel, ActivateOp, AttentionOp, AllGatherOp,
               LocalRowsOp>
      work;
  /// The ops that it stands for.
  llvm::SmallVector<mlir::Operation *> ops;

  [[nodiscard]] mlir::Location getLoc() const;
};

/// Every kernel comes after those it reads from. Reports an op that no kernel can stand for.
mlir::FailureOr<std::vector<Kernel>> formKernels(mlir::func::FuncOp function);

/// One dimension of a tensor that has a layout.
plan::Extent getExtent(mlir::Type tensor, int64_t dim);

/// Whether each rank holds only its own tokens of this activation.
inline bool isShard(mlir::Value value) {
  return getPlacement(value.getType()) == Placement::Split0;
}

template <typename User>
bool isUsedBy(mlir::Value value) {
  return llvm::any_of(value.getUsers(), llvm::IsaPred<User>);
}

} // namespace tpo
