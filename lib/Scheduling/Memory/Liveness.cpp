#include "Liveness.h"

using namespace mlir;

namespace tpo {

BufferLiveness::BufferLiveness(sched::VariantOp op, const plan::Variant &variant, int tp)
    : tp(tp), order(tp) {
  for (const plan::Step &step : variant.steps)
    order.append(step);
  for (const Value buffer : op.getOps<sched::BufferOp>())
    uses.try_emplace(buffer);
  for (auto [index, step] : llvm::enumerate(op.getSteps()))
    for (const sched::Access &access : step.getAccesses())
      uses[access.buffer].push_back({static_cast<int>(index), access.rows, access.actor});
}

bool BufferLiveness::handsOver(Value first, Value second, bool byPiece) const {
  for (const Use &early : uses.at(first))
    for (const Use &late : uses.at(second))
      if ((!byPiece || sched::overlap(early.rows, late.rows)) &&
          !order.precedes(early.step, tp + early.actor - late.actor, late.step))
        return false;
  return true;
}

Sharing BufferLiveness::sharing(Value lhs, Value rhs) const {
  const auto areOrdered = [&](bool byPiece) {
    return handsOver(lhs, rhs, byPiece) || handsOver(rhs, lhs, byPiece);
  };
  if (areOrdered(/*byPiece=*/false))
    return Sharing::Any;
  if (lhs.getType() == rhs.getType() && areOrdered(/*byPiece=*/true))
    return Sharing::InPlace;
  return Sharing::None;
}

} // namespace tpo
