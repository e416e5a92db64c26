#pragma once

#include "Kernels.h"
#include "kernels/qk_norm_rope/QkNormRope.h"

namespace tpo {

/// One walk over a function, in which each op that no kernel has claimed yet starts one.
class KernelFormer {
public:
  mlir::FailureOr<std::vector<Kernel>> run(mlir::Block &body);

private:
  mlir::LogicalResult form(mlir::Operation *op);

  void formGemm(LinearOp first);
  void formCombine(mlir::Operation *first);
  void formHeads(mlir::Operation *first);
  [[nodiscard]] bool canJoin(const HeadsKernel &heads, const HeadsKernel::Section &section) const;
  void carrySiblings(HeadsKernel &heads);
  void markResidualSums();

  // In GradientKernels.cpp.
  void formInputGrad(InputGradOp op);
  /// Takes a reduce-scatter only if the gradient of a norm follows it.
  bool tryNormGrad(mlir::Operation *first);
  void formHeadsGrad(mlir::Operation *first);
  /// Claims the rotary and norm gradients that fill `pack`, for one kernel just before it.
  void planHeadsGrad(PackOp pack);
  void addSection(Kernel &kernel, HeadsGradKernel::Section section);

  /// The op that alone uses `value`, if it is an `Op` that no kernel has yet.
  template <typename Op>
  [[nodiscard]] Op soleUser(mlir::Value value) const {
    if (!value.hasOneUse() || claimed.contains(*value.user_begin()))
      return {};
    return mlir::dyn_cast<Op>(*value.user_begin());
  }

  void claim(Kernel &kernel, mlir::Operation *op) {
    claimed.insert(op);
    kernel.ops.push_back(op);
  }

  std::vector<Kernel> kernels;
  /// Kernels to list just before the walk reaches this op, and once it has.
  llvm::DenseMap<mlir::Operation *, Kernel> preceding;
  llvm::DenseMap<mlir::Operation *, Kernel> deferred;
  llvm::DenseSet<mlir::Operation *> claimed;
  /// For each output of a GEMM or an unpack, that kernel's index.
  llvm::DenseMap<mlir::Value, size_t> siblings;
  llvm::DenseSet<mlir::Value> carried;
};

/// Whether a norm with this weight takes whole rows of `input`, and not single heads.
inline bool isFullWidth(mlir::Value input, mlir::Value weight) {
  return getWidth(weight.getType()) == getWidth(input.getType()) &&
         !getExtent(input.getType(), 1).isSplit();
}

inline bool holdsWholeHeads(mlir::Value value, int64_t headDim) {
  const plan::Extent columns = getExtent(value.getType(), 1);
  return (columns.isSplit() ? columns.unit : columns.size) % headDim == 0;
}

} // namespace tpo
