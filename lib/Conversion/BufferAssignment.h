#pragma once

#include "ExpandFunction.h"
#include "StepBuilder.h"

namespace tpo {

template <typename... Users>
bool isUsedBy(mlir::Value value) {
  return llvm::any_of(value.getUsers(), llvm::IsaPred<Users...>);
}

/// Knows the view of a buffer that holds each value of the source, in one variant, and adds the
/// buffers and copies that kernels need. A null value gives a null view.
class BufferAssignment {
public:
  BufferAssignment(mlir::func::FuncOp source, ExpandedFunction &function, StepBuilder &steps);

  /// Each block of the rows that a rank holds of `value`.
  [[nodiscard]] llvm::SmallVector<plan::Rows> rowsOf(mlir::Value value) const;
  /// The row space in which a block of all shards lies back to back.
  [[nodiscard]] plan::RowSpace blockOrder() const;

  [[nodiscard]] mlir::Value at(mlir::Value value) const { return value ? views.at(value) : value; }
  void set(mlir::Value value, mlir::Value view) { views[value] = view; }

  /// A view of `value` in this row space, which takes a copy if it lies in another.
  mlir::Value readIn(mlir::Value value, plan::RowSpace space);
  /// A view that a kernel can read block by block.
  mlir::Value readContiguous(mlir::Value value);
  /// Where a kernel that cannot scatter rows writes `value`, unless it is needed elsewhere.
  [[nodiscard]] plan::RowSpace naturalSpace(mlir::Value value) const;
  /// Whether `value` is gathered in token order, for GEMMs that take the whole window. That saves
  /// reordering their other operands, and suits the end of a backward region, where weight
  /// gradients cover the gather.
  [[nodiscard]] bool staysInTokenOrder(mlir::Value value) const;

  /// Decides where a kernel writes `value`: where it is needed next, if the kernel can reach that.
  mlir::Value place(mlir::Value value, bool canScatter = false);
  /// The same for the outputs of one GEMM, which lie side by side.
  mlir::Value placeStack(mlir::ValueRange values);
  /// The function's output that is to hold `value`, if there is one and a kernel can reach it.
  [[nodiscard]] mlir::Value findOutput(mlir::Value value, bool canScatter = false) const;

  /// For a buffer that belongs to the values. `suffix` tells it from their other buffers.
  [[nodiscard]] std::string nameOf(mlir::ValueRange values, llvm::StringRef suffix) const {
    return function.names ? function.names->of(values, suffix) : "";
  }
  mlir::Value newBuffer(plan::Arena arena, plan::RowSpace space, mlir::ValueRange values,
                        llvm::StringRef suffix = "");
  mlir::Value newGatherBuffer(mlir::Value value, plan::RowSpace space);
  /// A buffer that holds this rank's rows of `shard`, and has room for those of its peers.
  mlir::Value takeGatherBuffer(mlir::Value shard);
  void copy(mlir::Value value, mlir::Value output);

  /// These copy whatever was not written in its place.
  void fill(PackOp pack);
  void fillOutputs();

  /// The function's weight in which these arguments of the source are stacked.
  mlir::Value stack(mlir::ValueRange weights);

private:
  [[nodiscard]] bool liesIn(mlir::Value view, plan::RowSpace space) const;
  mlir::Value placeGather(mlir::Value shard);
  mlir::Value placeInPack(mlir::OpOperand &part);

  ExpandedFunction &function;
  StepBuilder &steps;
  mlir::Operation *returned;
  llvm::SmallVector<mlir::Value> outputs;
  llvm::DenseMap<mlir::Value, mlir::Value> views;
  llvm::DenseMap<std::pair<mlir::Value, plan::RowSpace>, mlir::Value> copies;
  /// Shards that were written straight into the buffer that will gather them.
  llvm::DenseMap<mlir::Value, mlir::Value> gatherBuffers;
  /// Operands of packs that some kernel writes in their place.
  llvm::DenseSet<mlir::OpOperand *> filledParts;
};

} // namespace tpo
