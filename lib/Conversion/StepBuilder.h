#pragma once

#include "Sched/SchedOps.h"

namespace tpo {

/// Appends steps to a variant, each after the steps that write what it reads.
///
/// All steps go to the compute lane, where their order alone makes them correct. Every piece of
/// every buffer is written once, so the tokens also form the complete dependence graph.
class StepBuilder {
public:
  explicit StepBuilder(sched::VariantOp variant);

  [[nodiscard]] int tp() const { return ranks; }
  /// Whether rows travel and are multiplied shard by shard, rather than a whole block at a time.
  [[nodiscard]] bool cutsByRank() const { return byRank; }

  mlir::Value buffer(mlir::Location loc, sched::Arena arena, sched::BufferType type);
  mlir::Value part(mlir::Location loc, mlir::Value buffer, unsigned index);

  /// `operands` are those of the op's builder, from after its rows to before its tokens.
  template <typename Op, typename... Operands>
  Op add(mlir::Location loc, plan::Rows rows, Operands... operands) {
    auto op = create<Op>(loc, sched::RowsAttr::get(loc.getContext(), rows.block, rows.shard),
                         operands...);
    link(op);
    return op;
  }

  /// Has every rank deliver one block of `source` to `destination` on every other, in the manner
  /// of the variant's strategy.
  void exchange(mlir::Location loc, int block, mlir::Value source, mlir::Value destination);

private:
  template <typename Op, typename... Operands>
  Op create(mlir::Location loc, Operands... operands) {
    return Op::create(builder, loc, sched::TokenType::get(loc.getContext()), operands...,
                      mlir::ValueRange());
  }

  void link(sched::StepOpInterface step);
  void sendAndSignal(mlir::Location loc, plan::Rows rows, mlir::Value source,
                     mlir::Value destination, llvm::ArrayRef<int> peers);
  void awaitArrival(mlir::Location loc, int block, mlir::Value destination,
                    llvm::ArrayRef<int> peers);
  mlir::Value peersAreReady(mlir::Location loc);
  mlir::OpBuilder declarations();

  struct Writer {
    plan::Rows rows;
    mlir::Value token;
  };

  sched::VariantOp variant;
  mlir::OpBuilder builder;
  int ranks;
  bool byRank;
  uint32_t flag = 0;
  mlir::Value ready;
  llvm::DenseMap<mlir::Value, llvm::SmallVector<Writer>> writers;
};

} // namespace tpo
