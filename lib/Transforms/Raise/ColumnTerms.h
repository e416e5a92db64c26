// Evaluates one column of an expression symbolically, as a sum of terms that are linear in one
// input and in the sinusoids. Every spelling of a rotation gives the same terms.
#pragma once

#include "mlir/IR/Value.h"

#include <optional>

namespace tpo::raising {

enum class Wave : uint8_t { None, Cosine, Sine };

/// `coefficient * input[column] * wave(position * frequency)`, less the factors that it lacks.
struct ColumnTerm {
  double coefficient = 1;
  std::optional<int64_t> column;
  Wave wave = Wave::None;
  /// Not negative: a sine's sign is in the coefficient.
  double frequency = 0;
};

/// No coefficient is zero, and no two terms differ only in theirs.
using ColumnTerms = llvm::SmallVector<ColumnTerm, 2>;

/// The values that an expression could be evaluated in terms of.
struct Unknowns {
  /// Those as wide as the expression, from the outermost in.
  llvm::SmallVector<mlir::Value> inputs;
  /// Of its first sinusoid. Null if it has none.
  mlir::Value sequences;
};

Unknowns findUnknowns(mlir::Value expression);

/// Empty if the column depends on anything but `input` and the positions in `sequences`, or is not
/// linear in each of them.
std::optional<ColumnTerms> evaluateColumn(mlir::Value expression, int64_t column, mlir::Value input,
                                          mlir::Value sequences);

} // namespace tpo::raising
