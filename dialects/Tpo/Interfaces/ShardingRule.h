// How an op tells the verifier and the passes which layouts it accepts.
#pragma once

#include "Tpo/Interfaces/KernelUse.h"
#include "Tpo/Layout.h"
#include "kernels/map/Program.h"

#include "mlir/IR/OpDefinition.h"

namespace tpo {

/// Placements under which an op computes its result with no collective on its tensors.
struct Signature {
  /// One for each tensor operand. Tensors come before an op's other operands.
  llvm::SmallVector<Placement, 3> operands;
  /// Of every activation that it yields. A result that is no tensor counts as replicated.
  Placement result = Placement::Replicated;
  /// The rule's `unit` does not apply, since the ranks exchange statistics of each row.
  bool spansRanks = false;
};

struct ShardingRule {
  /// Of two that cost the same to reach, the earlier is preferred.
  llvm::SmallVector<Signature, 4> signatures;
  /// All of an op's feature splits have one unit, which is a multiple of this.
  int64_t unit = 1;
  /// Operands that may have fewer units than there are ranks.
  llvm::SmallVector<unsigned, 2> copyableOperands;
  /// Its features are split unless there are fewer than ranks, whatever that gains.
  bool prefersSplit = false;
  /// If not empty, each tensor operand has a unit of its own, which the op's verifier checks.
  llvm::SmallVector<int64_t, 0> operandUnits;
};

/// Marks an op that changes how the ranks hold a tensor, and not its value.
template <typename ConcreteOp>
class Relayout : public mlir::OpTrait::TraitBase<ConcreteOp, Relayout> {};

/// Marks an op that needs all rows of a batch at once, so that no region can hold it.
template <typename ConcreteOp>
class WholeBatch : public mlir::OpTrait::TraitBase<ConcreteOp, WholeBatch> {};

/// Whether `op` has that trait, or is a custom call that mixes tokens.
bool needsWholeBatch(mlir::Operation *op);

class Adjoints;

} // namespace tpo

#include "Tpo/TpoInterfaces.h.inc"

namespace tpo {

/// Checks element types and uses of partial values, and once every tensor has a layout, the rule.
/// The op's shapes must have been verified.
llvm::LogicalResult verifyLayouts(ShardingOpInterface op);

/// Checks that `tensors` have one element type and one unit, which is a multiple of `unit`, and
/// that their placements are among `allowed`. For the ops that only exist after sharding.
llvm::LogicalResult verifyPlacements(mlir::Operation *op, llvm::ArrayRef<mlir::Type> tensors,
                                     llvm::ArrayRef<llvm::SmallVector<Placement, 3>> allowed,
                                     int64_t unit = 1);

/// The whole verifier of an op with the `Relayout` trait.
llvm::LogicalResult verifyRelayout(ShardingOpInterface op);

} // namespace tpo
