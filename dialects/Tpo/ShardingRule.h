// How an op tells the verifier and the passes which layouts it accepts.
#pragma once

#include "Tpo/Layout.h"

#include "mlir/IR/OpDefinition.h"

namespace tpo {

/// Placements under which an op computes its result with no communication.
struct Signature {
  /// One for each tensor operand. Tensors come before an op's other operands.
  llvm::SmallVector<Placement, 3> operands;
  Placement result = Placement::Replicated;
};

struct ShardingRule {
  /// Of two that cost the same to reach, the earlier is preferred.
  llvm::SmallVector<Signature, 4> signatures;
  /// All of an op's feature splits have one unit, which is a multiple of this.
  int64_t unit = 1;
  /// Operands that may have fewer units than there are ranks.
  llvm::SmallVector<unsigned, 2> copyableOperands;
};

/// Marks an op that changes how the ranks hold a tensor, and not its value.
template <typename ConcreteOp>
class Relayout : public mlir::OpTrait::TraitBase<ConcreteOp, Relayout> {};

} // namespace tpo

#include "Tpo/TpoInterfaces.h.inc"

namespace tpo {

/// Checks element types and uses of partial values, and once every tensor has a layout, the rule.
/// The op's shapes must have been verified.
llvm::LogicalResult verifyLayouts(ShardingOpInterface op);

/// The whole verifier of an op with the `Relayout` trait.
llvm::LogicalResult verifyRelayout(ShardingOpInterface op);

} // namespace tpo
