// What the patterns of --tpo-raise ask about primitives.
#pragma once

#include "Tpo/TpoOps.h"

namespace tpo::raising {

/// One of the dialect's primitives, or an `arith` or `math` op on tensors.
bool isPrimitive(mlir::Operation *op);

/// Whether `op` works on activations, and a tpo.map can hold its scalar form. Takes null.
bool isMappable(mlir::Operation *op);

/// The value of a tpo.splat.
std::optional<double> getSplat(mlir::Value value);

/// The vector of a tpo.tile that holds it just once in a row, or null.
mlir::Value getRowVector(mlir::Value value);

/// Whether `value` is a mappable function of splats and row vectors alone. It is then the same in
/// every row, and needs no buffer.
bool isUniform(mlir::Value value);

/// If `value` is a `Commutative` op with a splat on either side, the other side and that constant.
template <typename Commutative>
std::optional<std::pair<mlir::Value, double>> matchWithSplat(mlir::Value value) {
  if (auto op = value.getDefiningOp<Commutative>())
    for (const unsigned side : {1, 0})
      if (const std::optional<double> constant = getSplat(op->getOperand(side)))
        return std::pair(op->getOperand(1 - side), *constant);
  return std::nullopt;
}

/// If `value` is another one times or over a splat, that one and the factor.
std::optional<std::pair<mlir::Value, double>> matchScaled(mlir::Value value);

/// Whether `number` neither overflows nor loses precision as an f32.
bool isNormalF32(double number);

} // namespace tpo::raising
