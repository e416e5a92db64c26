// The kernels over single heads: qk_norm_rope and its gradient. Each takes up to three tensors, and
// the ops of one tensor are a section.
#include "kernels/qk_norm_rope/QkNormRope.h"
#include "Patterns.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

using namespace mlir;

namespace tpo {
namespace {

using Section = SmallVector<Operation *, 2>;

/// Collects the sections of one kernel, which have the head size of the first.
class Sections {
public:
  [[nodiscard]] bool empty() const { return count == 0; }

  void tryAdd(const Section &section) {
    if (!hasRoom() || (!empty() && getHeadSize(section.front()) != getHeadSize(ops.front())))
      return;
    ops.append(section);
    ++count;
  }

  /// Lets a tensor that only has to move, such as V, ride along instead of taking a launch.
  void tryCarry(PatternRewriter &rewriter, Value value, function_ref<bool(OpOperand &)> moves) {
    if (!hasRoom() || !holdsWholeHeads(value, getHeadSize(ops.front())))
      return;
    auto copy = CopyOp::create(rewriter, ops.front()->getLoc(), value.getType(), value);
    rewriter.replaceUsesWithIf(value, copy, moves);
    ops.push_back(copy);
    ++count;
  }

  [[nodiscard]] ArrayRef<Operation *> getOps() const { return ops; }

private:
  [[nodiscard]] bool hasRoom() const { return count < kernels::HeadKernel::maxSections; }

  SmallVector<Operation *> ops;
  int count = 0;
};

/// `first`, and after a `Before` the `After` that alone reads it, if they take the same heads.
template <typename Before, typename After>
Section getSectionFrom(Operation *first) {
  Operation *next = isa<Before>(first) ? getSoleUser(first) : nullptr;
  if (isa_and_present<After>(next) && next->getOperand(0) == first->getResult(0) &&
      getHeadSize(next) == getHeadSize(first))
    return {first, next};
  return {first};
}

/// Whether the function returns `value` in token order.
bool isResult(Value value) {
  return llvm::any_of(value.getUses(), [](OpOperand &use) {
    auto terminator = dyn_cast<func::ReturnOp>(use.getOwner());
    return terminator && !terminator.getParentOp().getResultAttr(use.getOperandNumber(),
                                                                 TpoDialect::blockOrderAttrName);
  });
}

/// One launch reads the parts of one buffer, and writes either only results of the function, which
/// are in token order, or only other values.
template <typename First>
LogicalResult fuseQkNormRope(First first, PatternRewriter &rewriter) {
  if (!isUnfused(first) || getHeadSize(first) == 0)
    return failure();
  const auto sectionFrom = getSectionFrom<RmsNormOp, RotaryOp>;
  const auto writesResult = [&](Operation *op) {
    return isResult(sectionFrom(op).back()->getResult(0));
  };
  Sections sections;
  sections.tryAdd(sectionFrom(first));
  Operation *source = first.getInput().getDefiningOp();
  if (isa_and_present<FusedGemmOp, UnpackOp>(source) &&
      getPlacement(first.getType()) != Placement::Split0) {
    for (Operation *other : getUnfusedUsers(source->getResults()))
      if (other != first && isa<RmsNormOp, RotaryOp>(other) && getHeadSize(other) != 0 &&
          writesResult(other) == writesResult(first))
        sections.tryAdd(sectionFrom(other));
    for (const Value part : source->getResults())
      if (writesResult(first) && isResult(part) &&
          llvm::all_of(part.getUsers(), llvm::IsaPred<func::ReturnOp, PackOp, AttentionOp>))
        sections.tryCarry(rewriter, part, [](OpOperand &use) {
          return isa<func::ReturnOp, AttentionOp>(use.getOwner());
        });
  }
  fuse(rewriter, FusedQkNormRopeOp::getOperationName(), sections.getOps());
  return success();
}

constexpr auto getGradientSectionFrom = getSectionFrom<RotaryGradOp, NormGradOp>;

template <typename First>
LogicalResult fuseQkNormRopeGrad(First first, PatternRewriter &rewriter) {
  if (!isUnfused(first) || getHeadSize(first) == 0)
    return failure();
  const Section section = getGradientSectionFrom(first);
  // The norm's input may be made after `first`.
  rewriter.setInsertionPoint(section.back());
  fuse(rewriter, FusedQkNormRopeGradOp::getOperationName(), section);
  return success();
}

/// The gradients of Q, K and V go side by side into the pack that the input gradient's GEMM reads.
LogicalResult fusePackedGrads(PackOp pack, PatternRewriter &rewriter) {
  // Its kernel is there already, and would be followed by a second one.
  if (isa_and_present<FusedQkNormRopeGradOp>(pack->getPrevNode()))
    return failure();
  Sections sections;
  for (const Value part : pack->getOperands()) {
    Operation *last = part.getDefiningOp();
    if (!isa_and_present<RotaryGradOp, NormGradOp>(last) || getHeadSize(last) == 0 ||
        !part.hasOneUse())
      continue;
    const auto rotary = last->getOperand(0).getDefiningOp<RotaryGradOp>();
    const bool isPair = rotary && getGradientSectionFrom(rotary).back() == last;
    sections.tryAdd(isPair ? Section{rotary, last} : Section{last});
  }
  if (sections.empty())
    return failure();
  for (const Value part : pack->getOperands())
    if (isa<BlockArgument>(part) && part.hasOneUse())
      sections.tryCarry(rewriter, part, [&](OpOperand &use) { return use.getOwner() == pack; });
  fuse(rewriter, FusedQkNormRopeGradOp::getOperationName(), sections.getOps());
  return success();
}

} // namespace

void populateQkNormRopePatterns(RewritePatternSet &patterns) {
  patterns.add(fuseQkNormRope<RmsNormOp>)
      .add(fuseQkNormRope<RotaryOp>)
      .add(fuseQkNormRopeGrad<RotaryGradOp>)
      .add(fuseQkNormRopeGrad<NormGradOp>);
}

void populatePackPatterns(RewritePatternSet &patterns) { patterns.add(fusePackedGrads); }

} // namespace tpo
