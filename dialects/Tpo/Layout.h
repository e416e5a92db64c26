// The kinds of tensor in a graph, and the layouts in their types.
#pragma once

#include "mlir/IR/BuiltinTypes.h"

#include <cstdint>
#include <optional>

namespace tpo {

/// `tensor<?xWxT>`: one row a token.
bool isActivation(mlir::Type type);
/// `tensor<OUTxINxT>`.
bool isWeight(mlir::Type type);
/// `tensor<WxT>`.
bool isVector(mlir::Type type);
/// A tuple of activations with one placement, which lie side by side in one buffer.
bool isPack(mlir::Type type);
/// What lies in a buffer of a call: anything but a parameter and the sequences.
bool isData(mlir::Type type);

/// The types in a pack, or else `type` alone.
llvm::SmallVector<mlir::Type, 3> getParts(mlir::Type type);

/// The size of a tensor's last dimension.
int64_t getWidth(mlir::Type type);

/// A layout without its unit.
enum class Placement : uint8_t { Replicated, Split0, Split1, Partial };

llvm::StringRef stringifyPlacement(Placement placement);

/// Of a tensor, or of all parts of a pack. Empty for other types, and where there is no layout yet.
std::optional<Placement> getPlacement(mlir::Type type);

/// Whether `placement` divides a static dimension of the tensor `type`, rather than its tokens.
bool splitsFeatures(mlir::Type type, Placement placement);

/// A static dimension that the ranks divide.
struct FeatureSplit {
  int64_t size = 0;
  int64_t unit = 1;

  [[nodiscard]] int64_t units() const { return size / unit; }
};

std::optional<FeatureSplit> getFeatureSplit(mlir::Type type);

/// `unit` applies only where the placement splits features.
mlir::RankedTensorType withPlacement(mlir::Type type, Placement placement, int64_t unit = 1);

/// Leaves a type that is no tensor as it is.
mlir::Type withoutLayout(mlir::Type type);

} // namespace tpo
