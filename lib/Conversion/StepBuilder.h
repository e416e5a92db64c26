#pragma once

#include "Sched/SchedOps.h"
#include "tpo/Conversion/Strategy.h"

namespace tpo {

inline plan::RowSpace getRowSpace(mlir::Value view) {
  return mlir::cast<sched::BufferType>(view.getType()).getSpace();
}

/// Appends steps to a variant, each after the steps that it conflicts with.
///
/// All steps go to the compute lane, where their order alone makes them correct. Their tokens also
/// form the complete dependence graph. Conflicts go by whole rows, as the checker's do: a step that
/// writes one part of a row follows those that have read or written another.
class StepBuilder {
public:
  StepBuilder(sched::VariantOp variant, const Strategy &strategy);

  [[nodiscard]] int tp() const { return ranks; }
  [[nodiscard]] sched::PlanOp parent() const { return variant->getParentOfType<sched::PlanOp>(); }
  [[nodiscard]] mlir::Type dtype() const { return parent().getDtype(); }
  [[nodiscard]] bool isFlowing() const { return parent().getFlowing(); }
  [[nodiscard]] int blocks() const { return blockCount; }
  /// The block index that takes in the whole window.
  [[nodiscard]] int window() const { return blockCount == 1 ? 0 : plan::Rows::allBlocks; }
  [[nodiscard]] llvm::SmallVector<plan::Rows> eachBlock(int shard) const;
  /// Takes two ranks or more.
  [[nodiscard]] Route routeOf(Transfer::Kind kind, int block) const {
    return strategy.getRoute({kind, ranks, block, blockCount});
  }
  /// Whether peers read this rank's partial sums where they lie.
  [[nodiscard]] bool isDirect() const {
    return ranks > 1 && routeOf(Transfer::Kind::Scatter, 0).isDirect;
  }

  /// Of all that is added from now on.
  void setLoc(mlir::Location location) { loc = location; }
  [[nodiscard]] mlir::Location getLoc() const { return loc; }

  /// The name may be empty.
  mlir::Value buffer(plan::Arena arena, const plan::Shape &shape, llvm::StringRef name);
  mlir::Value part(mlir::Value buffer, unsigned index);

  void launch(llvm::ArrayRef<plan::Rows> blocks, const KernelUse &use);

  /// Has every rank deliver one block of `source` to `destination` on every other, in the manner
  /// of the variant's strategy.
  void exchange(int block, mlir::Value source, mlir::Value destination);

private:
  template <typename Op, typename... Operands>
  Op create(const Operands &...operands) {
    return Op::create(builder, loc, sched::TokenType::get(loc.getContext()), operands...,
                      mlir::ValueRange());
  }

  template <typename Op, typename... Operands>
  Op add(plan::Rows rows, const Operands &...operands) {
    auto op =
        create<Op>(sched::RowsAttr::get(loc.getContext(), rows.block, rows.shard), operands...);
    link(op);
    return op;
  }

  void link(sched::StepOpInterface step);
  void sendAndSignal(plan::Rows rows, mlir::Value source, mlir::Value destination,
                     llvm::ArrayRef<int> peers);
  void awaitArrival(int block, mlir::Value destination, llvm::ArrayRef<int> peers);
  mlir::Value peersAreReady();
  mlir::OpBuilder declarations();

  struct Use {
    plan::Rows rows;
    mlir::Value token;
  };

  sched::VariantOp variant;
  mlir::OpBuilder builder;
  mlir::Location loc;
  int ranks;
  int blockCount;
  const Strategy &strategy;
  uint32_t flag = 0;
  mlir::Value ready;
  llvm::DenseMap<mlir::Value, llvm::SmallVector<Use>> writers;
  llvm::DenseMap<mlir::Value, llvm::SmallVector<Use>> readers;
  /// For each weight, the token of the last step that may add to its gradient.
  llvm::DenseMap<mlir::Value, mlir::Value> accumulators;
  /// The token of the last step that carries sums to earlier blocks.
  mlir::Value carrier;
};

} // namespace tpo
