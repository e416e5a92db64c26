#pragma once

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace tpo {

/// Names values after the model's modules, as a reader of its code would: the result of
/// `model.layers.3.mlp.gate_proj.weight` is `gate_proj`, and its activation `gate_proj.activate`.
/// Layers share functions, so a function's values are named by its first call.
class ValueNames {
public:
  /// Takes the forward entry first.
  void addEntry(mlir::func::FuncOp entry);

  /// The name of a buffer that holds these side by side, such as "gate_proj+up_proj". Each part
  /// gets the suffix.
  [[nodiscard]] std::string of(mlir::ValueRange values, llvm::StringRef suffix = "") const;

private:
  struct Part {
    /// The last module or input on the way to the value.
    std::string stem;
    /// What has happened since, such as ".rotary".
    std::string suffix;
  };
  using Name = llvm::SmallVector<Part, 1>;

  void addResults(mlir::Operation &op);
  void addCall(mlir::func::CallOp call);
  [[nodiscard]] Name nameResult(mlir::OpResult result) const;
  [[nodiscard]] Name nameAfterOperand(mlir::OpResult result) const;

  llvm::DenseMap<mlir::Value, Name> names;
  /// By the tpo.name under which the backward entry takes them.
  llvm::StringMap<Name> saved;
  llvm::DenseSet<mlir::Operation *> namedFunctions;
};

} // namespace tpo
