#pragma once

#include "Sched/SchedOps.h"
#include "Scheduling/Lanes/HappensBefore.h"

namespace tpo {

/// How two allocations may lie in one arena.
enum class Sharing : uint8_t {
  None,
  /// At the same offset, so that each piece of one is the same piece of the other.
  InPlace,
  /// Overlapping in any way.
  Any,
};

/// Tells which of a variant's buffers are never in use at once, on any rank.
class BufferLiveness {
public:
  /// `variant` is `op`, exported.
  BufferLiveness(sched::VariantOp op, const plan::Variant &variant, int tp);

  [[nodiscard]] Sharing sharing(mlir::Value lhs, mlir::Value rhs) const;

private:
  struct Use {
    int step = 0;
    plan::Rows rows;
    int actor = 0;
  };

  /// Whether `first` is done with before `second` is touched: as a whole, or piece by piece.
  [[nodiscard]] bool handsOver(mlir::Value first, mlir::Value second, bool byPiece) const;

  int tp;
  HappensBefore order;
  llvm::DenseMap<mlir::Value, llvm::SmallVector<Use>> uses;
};

} // namespace tpo
