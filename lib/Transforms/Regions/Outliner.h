// Moves ops into functions, and shares those that come out the same.
#pragma once

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/BuiltinOps.h"

namespace tpo {

class Outliner {
public:
  struct Kind {
    /// Functions are named by this and a number.
    llvm::StringRef stem;
    /// The name of the attribute that marks them.
    llvm::StringRef marker;
    /// Functions with different labels stay apart.
    std::string label;
    /// Their `tpo.schedules`, or null.
    mlir::Attribute schedules;
  };

  /// Arguments and results that are among `inBlockOrder` get marked so.
  Outliner(mlir::ModuleOp module, llvm::DenseSet<mlir::Value> inBlockOrder)
      : symbols(module), inBlockOrder(std::move(inBlockOrder)) {}

  /// Replaces `ops` with a call at the end of their block.
  void outline(llvm::ArrayRef<mlir::Operation *> ops, const Kind &kind);

private:
  struct Member {
    mlir::func::FuncOp function;
    std::string label;
    int calls = 0;
  };

  Member &findOrInsert(mlir::OwningOpRef<mlir::func::FuncOp> function, const Kind &kind);

  mlir::SymbolTable symbols;
  llvm::DenseSet<mlir::Value> inBlockOrder;
  /// By stem.
  llvm::StringMap<llvm::SmallVector<Member>> members;
};

} // namespace tpo
