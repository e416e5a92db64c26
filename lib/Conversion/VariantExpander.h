// Every strategy is the same walk over the kernels. They differ only in the rows that each step
// takes, and in the routes by which they travel.
#pragma once

#include "BufferAssignment.h"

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
  void expand(ActivateOp op);
  void expand(AttentionOp op);
  void expand(AllGatherOp op);
  void expand(LocalRowsOp op) { buffers.set(op, buffers.at(op.getInput())); }
  void expand(PackOp op) { buffers.fill(op); }
  void expand(UnpackOp op);
  void expand(CopyOp op) { buffers.copy(op.getInput(), buffers.place(op, /*canScatter=*/true)); }

  // In ExpandVocabulary.cpp.
  void expand(EmbeddingOp op) { embed(op.getIds(), op.getTable(), op); }
  void expand(PositionsOp op) { embed({}, op.getTable(), op); }
  void expand(EmbeddingGradOp op) {
    embedGrad(op.getIds(), op.getTable(), op.getOutputGrad(), op.getPaddingAttr());
  }
  void expand(PositionsGradOp op) { embedGrad({}, op.getTable(), op.getOutputGrad(), {}); }
  void embed(mlir::Value ids, mlir::Value table, mlir::Value output);
  void embedGrad(mlir::Value ids, mlir::Value table, mlir::Value outputGrad,
                 mlir::IntegerAttr padding);
  void expand(CrossEntropyOp op);
  void expand(LossSumOp op);
  void expand(CrossEntropyGradOp op);

  // In ExpandGradients.cpp.
  void expand(WeightGradOp op);
  void expand(BiasGradOp op);
  void expand(NormGradKernel work);
  void expand(ActivateGradOp op);
  void expand(const HeadsGradKernel &heads);
  void expand(AttentionGradOp op);

  /// The buffers of a combine or reduce step. Its weights are the kernel's.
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

/// Either op may be null. They are the forward ones, or their gradients.
template <typename Norm, typename Rotary>
sched::SectionAttr getSection(mlir::MLIRContext *context, Norm norm, Rotary rotary) {
  return sched::SectionAttr::get(context, norm ? norm.getEpsilonAttr() : mlir::FloatAttr(),
                                 rotary ? rotary.getBaseAttr() : mlir::FloatAttr(),
                                 rotary ? rotary.getScalingAttr() : RotaryScalingAttr());
}

} // namespace tpo
