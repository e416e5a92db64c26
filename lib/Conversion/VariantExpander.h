// Every strategy is the same walk over the kernels. They differ only in the rows that each step
// takes, and in the routes by which they travel.
#pragma once

#include "BufferAssignment.h"
#include "kernels/qk_norm_rope/QkNormRope.h"

namespace tpo {

class VariantExpander {
public:
  /// `variant` is an empty one of `function`, which `strategy` can route.
  VariantExpander(mlir::func::FuncOp source, ExpandedFunction &function, sched::VariantOp variant,
                  const Strategy &strategy, bool isOneShot)
      : steps(variant, strategy), buffers(source, function, steps), isOneShot(isOneShot) {}

  /// Adds the steps that run `kernels`, and to the function any weight that it lacks.
  void run(llvm::ArrayRef<Kernel> kernels);

private:
  // In ExpandLayers.cpp.
  void expand(const GemmKernel &gemm);
  void expand(const CombineKernel &combine);
  void expand(const HeadsKernel &heads);
  void expand(KernelOpInterface op);
  void expand(AllGatherOp op);
  void expand(LocalRowsOp op) { buffers.set(op, buffers.at(op.getInput())); }
  void expand(PackOp op) { buffers.fill(op); }
  void expand(UnpackOp op);
  void expand(CrossEntropyOp op);

  // In ExpandGradients.cpp.
  void expand(WeightGradOp op);
  void expand(BiasGradOp op);
  void expand(NormGradKernel work);
  void expand(const HeadsGradKernel &heads);

  /// The buffers of a `reduce_add_norm`.
  struct CombineViews {
    mlir::Value input;
    mlir::Value inbox;
    mlir::Value residual;
    mlir::Value sum;
    mlir::Value normed;
  };
  void addCombine(llvm::ArrayRef<plan::Rows> blocks, const CombineViews &views, mlir::Value bias,
                  const RowNorm &norm);
  void expandInTwoShots(const CombineKernel &combine);

  /// Either op may be null. They are the forward ones, or their gradients.
  template <typename Norm, typename Rotary>
  void setHeadFunction(KernelUse &use, const kernels::HeadFunction &function, Norm norm,
                       Rotary rotary) {
    if (norm)
      use.set(function.norm, buffers.stack(norm.getWeight()))
          .set(function.epsilon, norm.getEpsilon().convertToDouble());
    if (rotary)
      use.set(function.rotaryBase, rotary.getBase().convertToDouble());
    if (rotary && rotary.getScalingAttr())
      use.set(function.scaling, rotary.getScalingAttr().getValue());
  }

  [[nodiscard]] llvm::SmallVector<plan::Rows> rowsOf(const GemmKernel &gemm) const;
  /// Sends each block of `partial` to a new inbox of this kind on every peer, and returns that
  /// inbox. One rank needs none.
  mlir::Value scatter(mlir::Value partial, plan::RowSpace inbox);
  /// Completes `buffer` with the peers' rows, and assigns it to `value`.
  void gather(mlir::Value value, mlir::Value buffer);

  StepBuilder steps;
  BufferAssignment buffers;
  /// Whether an all-reduce sends every row to every peer, instead of scattering and gathering.
  bool isOneShot;
  llvm::DenseSet<mlir::Value> gathered;
};

} // namespace tpo
