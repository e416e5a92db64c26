// What follows from the function of an op with `MapOpInterface`.
#pragma once

#include "Tpo/Interfaces/ShardingRule.h"

#include "mlir/IR/Builders.h"

namespace tpo {

ShardingRule getMapShardingRule(MapOpInterface op);
/// The derivative is one more map. It recomputes what it needs from the operands.
void differentiateMap(MapOpInterface op, Adjoints &adjoints);
KernelUse getMapKernelUse(MapOpInterface op);

/// What one kernel limits.
struct MapSize {
  static MapSize of(const scalar::Program &program, mlir::ValueRange operands);
  /// At most, which is when every operand needs its gradient.
  static MapSize ofDerivative(const scalar::Program &program, mlir::ValueRange operands);

  /// As in "9 activations, over the limit of 8". Empty if it fits.
  [[nodiscard]] std::optional<std::string> findExcess() const;

  int64_t activations = 0;
  int64_t vectors = 0;
  int64_t results = 0;
  int64_t ops = 0;
};

/// A tpo.map that is yet to be built.
struct MapDraft {
  /// Input N of `function` is `inputs[N]`, of which the first is an activation. The draft keeps
  /// only what the results need, and takes each value once.
  MapDraft(const scalar::Program &function, mlir::ValueRange inputs);

  /// Every result has this type.
  mlir::Operation *build(mlir::OpBuilder &builder, mlir::Location loc, mlir::Type type) const;

  scalar::Program program;
  /// The activations, and then the vectors.
  llvm::SmallVector<mlir::Value> operands;
};

} // namespace tpo
