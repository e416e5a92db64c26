// What the types of the tpo dialect become in a plan.
#pragma once

#include "Tpo/TpoOps.h"
#include "plan/Plan.h"

namespace tpo {

/// One dimension of a tensor that has a layout.
plan::Extent getExtent(mlir::Type tensor, int64_t dim);

/// Whether each rank holds only its own tokens of this data.
inline bool isShard(mlir::Type data) { return getPlacement(data) == Placement::Split0; }
inline bool isShard(mlir::Value value) { return isShard(value.getType()); }

/// Values of these types, side by side in one buffer of a plan of `dtype`.
plan::Shape getShape(mlir::TypeRange data, plan::RowSpace space, mlir::Type dtype);

/// These weights or vectors, stacked.
plan::WeightShape getWeightShape(mlir::TypeRange weights, mlir::Type dtype);

/// The shape in which data passes between functions.
plan::Shape getPassedShape(mlir::Type data, bool isInBlockOrder, mlir::Type dtype);

} // namespace tpo
