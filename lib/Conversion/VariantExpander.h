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
      : source(source), steps(variant, strategy), buffers(source, function, steps),
        isOneShot(isOneShot) {}

  /// Adds the steps that run the source's ops, and to the function any weight that it lacks.
  mlir::LogicalResult run();

private:
  void expand(KernelOpInterface op);
  void expand(FusedReduceAddNormOp op);
  void expand(CrossEntropyOp op);
  void expand(AllGatherOp op) { gather(op, buffers.takeGatherBuffer(op.getInput())); }
  void expand(LocalRowsOp op) { buffers.set(op, buffers.at(op.getInput())); }
  void expand(PackOp op) { buffers.fill(op); }
  void expand(UnpackOp op);

  // In ExpandAttention.cpp, for a flowing program.
  void expandByBlock(KernelOpInterface attention);
  mlir::Value readHeads(mlir::Value value);
  mlir::Value placeHeads(mlir::Value value);

  // In ExpandGemms.cpp.
  void expand(FusedGemmOp op);
  void expand(InputGradOp op);
  void expand(WeightGradOp op);
  void expand(BiasGradOp op);
  void expand(GroupedWeightGradOp op);
  struct Product {
    mlir::Value input;
    mlir::ValueRange weights;
    mlir::ValueRange biases;
    mlir::ValueRange addends;
    mlir::ValueRange outputs;
    double scale = 1;
    bool transposesWeight = false;
  };
  void addGemm(const Product &product);
  /// The result of an adapter goes where the GEMM that adds it will read it.
  mlir::Value placeProduct(mlir::ValueRange outputs);
  /// A buffer with a part for each of the addends of one stack.
  mlir::Value bufferOfAddends(mlir::ValueRange addends);
  mlir::Value readAddends(mlir::ValueRange addends, plan::RowSpace space);
  [[nodiscard]] llvm::SmallVector<plan::Rows> gemmRows(mlir::Value input, mlir::Value output) const;

  // In ExpandAdapters.cpp.
  struct AdaptedProduct {
    using Values = llvm::SmallVector<mlir::Value, 3>;
    mlir::Value input;
    Values weights;
    Values biases;
    Values downs;
    Values ups;
    Values lows;
    Values outputs;
    double scale = 1;
    bool transposesWeight = false;
    /// Those that it stands for.
    llvm::SmallVector<mlir::Operation *> ops;
  };
  static std::optional<AdaptedProduct> matchAdapters(FusedGemmOp op);
  static std::optional<AdaptedProduct> matchAdapters(InputGradOp op);
  void findAdapters();
  void addAdaptedGemm(const AdaptedProduct &product);
  mlir::Value placeLow(mlir::ValueRange lows);

  // In ExpandSplitNorms.cpp. Only a norm that spans the ranks is left out of the fused ops.
  void expand(RmsNormOp op);
  void expand(NormGradOp op);
  /// Sums the rows and exchanges the sums. Returns `kernel` with them and the norm's operands.
  template <typename Op, typename Finish>
  KernelUse beginSplitNorm(Op op, const Finish &kernel, mlir::Value outputGrad);

  void expandInTwoShots(KernelUse use);
  /// Sends each block of `partial` to a new inbox of this kind on every peer, and returns that
  /// inbox. One rank needs none.
  mlir::Value scatter(mlir::Value partial, plan::RowSpace inbox);
  /// Completes `buffer` with the peers' rows, and assigns it to `value`.
  void gather(mlir::Value value, mlir::Value buffer);

  mlir::func::FuncOp source;
  StepBuilder steps;
  BufferAssignment buffers;
  /// Whether an all-reduce sends every row to every peer, instead of scattering and gathering.
  bool isOneShot;
  llvm::DenseSet<mlir::Value> gathered;
  /// By the first of the addends.
  llvm::DenseMap<mlir::Value, mlir::Value> addendBuffers;
  llvm::DenseSet<mlir::Value> placedAddends;
  /// By the first of their ops, and all of those ops.
  llvm::DenseMap<mlir::Operation *, AdaptedProduct> adaptedProducts;
  llvm::DenseSet<mlir::Operation *> adapted;
};

} // namespace tpo
