// Reads each fused op's body as its kernel's operands and attributes. The verifiers accept exactly
// what is read here, so the conversion cannot drop an op.
#include "Tpo/Stack.h"
#include "Tpo/TpoOps.h"
#include "kernels/qk_norm_rope/QkNormRope.h"
#include "kernels/reduce_add_norm/ReduceAddNorm.h"
#include "plan/Limits.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace tpo {
namespace {

Block &getBody(Operation *fused) { return fused->getRegion(0).front(); }

/// Takes a body's ops in order, as chains in which each op reads the one before.
class ChainReader {
public:
  explicit ChainReader(Operation *fused) : fused(fused), next(&getBody(fused).front()) {}

  [[nodiscard]] Operation *peek() const { return next; }
  void startChain() { input = previous = last = {}; }

  /// Null unless the next op is an `Op` that continues the chain.
  template <typename Op>
  Op take() {
    auto op = dyn_cast<Op>(next);
    if (!op ||
        (last && !llvm::is_contained(op->getOperands().take_front(isa<AddOp>(next) ? 2 : 1), last)))
      return {};
    if (!last)
      input = last = op->getOperand(0);
    previous = std::exchange(last, op->getResult(0));
    next = next->getNextNode();
    return op;
  }

  /// What a `tpo.add` adds to the chain, if one is next.
  Value takeResidual() {
    auto add = take<AddOp>();
    if (!add)
      return {};
    return add.getLhs() == previous ? add.getRhs() : add.getLhs();
  }

  [[nodiscard]] Value getInput() const { return input; }
  [[nodiscard]] Value getLast() const { return last; }
  /// The fused op's result for the chain so far. Null if that is not yielded.
  [[nodiscard]] Value getResult() const {
    for (OpOperand &yielded : getBody(fused).back().getOpOperands())
      if (yielded.get() == last)
        return fused->getResult(yielded.getOperandNumber());
    return {};
  }

private:
  Operation *fused;
  Operation *next;
  Value input;
  Value previous;
  Value last;
};

// Each attribute of a norm or a rotation reaches its kernels here, for the op and its gradient.

template <typename Kernel, typename Norm>
void setRowNorm(KernelUse &use, const Kernel &kernel, Norm norm) {
  use.set(kernel.norm, norm.getWeight()).set(kernel.epsilon, norm.getEpsilon().convertToDouble());
  if constexpr (!std::is_same_v<Norm, LayerNormOp>)
    use.set(kernel.offset, norm.getOffset());
}

/// Either op may be null.
template <typename Norm, typename Rotary>
void setHeadFunction(KernelUse &use, const kernels::HeadFunction &function, Norm norm,
                     Rotary rotary) {
  if (norm)
    use.set(function.norm, norm.getWeight())
        .set(function.epsilon, norm.getEpsilon().convertToDouble())
        .set(function.offset, norm.getOffset());
  if (!rotary)
    return;
  use.set(function.rotaryBase, rotary.getBase().convertToDouble())
      .set(function.rotaryDim, rotary.getRotaryDim())
      .set(function.isInterleaved, rotary.getInterleaved());
  if (const RotaryScalingAttr scaling = rotary.getScalingAttr())
    use.set(function.scaling, scaling.getValue());
}

KernelUse readReduceAddNorm(ChainReader &body) {
  const auto &kernel = kernels::reduceAddNorm;
  KernelUse use(kernel);
  if (body.take<ReduceScatterOp>() || body.take<AllReduceOp>())
    use.set(kernel.inbox, body.getLast());
  if (auto bias = body.take<BiasOp>())
    use.set(kernel.bias, bias.getBias());
  use.set(kernel.residual, body.takeResidual());
  use.set(kernel.sum, body.getResult());
  if (auto centered = body.take<LayerNormOp>()) {
    setRowNorm(use, kernel, centered);
    use.set(kernel.normBias, centered.getBias()).set(kernel.isCentered, true);
  } else if (const RmsNormOp norm = isRowNorm(body.peek()) ? body.take<RmsNormOp>() : nullptr) {
    setRowNorm(use, kernel, norm);
  }
  if (use[kernel.norm])
    use.set(kernel.normed, body.getResult());
  return use.set(kernel.input, body.getInput());
}

KernelUse readNormGrad(ChainReader &body) {
  const auto &kernel = kernels::normGrad;
  KernelUse use(kernel);
  if (body.take<ReduceScatterOp>())
    use.set(kernel.inbox, body.getLast());
  if (NormGradOp norm = isRowNorm(body.peek()) ? body.take<NormGradOp>() : nullptr) {
    setRowNorm(use, kernel, norm);
    use.set(kernel.input, norm.getInput())
        .set(kernel.normBias, norm.getBias())
        .set(kernel.isCentered, norm.getCentered());
  }
  use.set(kernel.residual, body.takeResidual());
  return use.set(kernel.outputGrad, body.getInput()).set(kernel.inputGrad, body.getResult());
}

KernelUse readQkNormRope(ChainReader &body) {
  const auto &kernel = kernels::qkNormRope;
  KernelUse use(kernel);
  use.set(kernel.headDim, getHeadSize(body.peek()));
  for (const auto &section : kernel.sections) {
    body.startChain();
    if (!body.take<CopyOp>()) {
      const auto norm = body.take<RmsNormOp>();
      setHeadFunction(use, section.function, norm, body.take<RotaryOp>());
    }
    use.set(section.input, body.getInput()).set(section.output, body.getResult());
  }
  return use;
}

KernelUse readQkNormRopeGrad(ChainReader &body) {
  const auto &kernel = kernels::qkNormRopeGrad;
  KernelUse use(kernel);
  use.set(kernel.headDim, getHeadSize(body.peek()));
  for (const auto &section : kernel.sections) {
    body.startChain();
    if (!body.take<CopyOp>()) {
      const auto rotary = body.take<RotaryGradOp>();
      auto norm = body.take<NormGradOp>();
      setHeadFunction(use, section.function, norm, rotary);
      use.set(section.input, norm ? norm.getInput() : Value());
    }
    use.set(section.outputGrad, body.getInput()).set(section.inputGrad, body.getResult());
  }
  return use;
}

using ReadBody = KernelUse (*)(ChainReader &);

KernelUse readKernel(Operation *fused, ReadBody read) {
  ChainReader body(fused);
  return read(body);
}

/// `form` is what the kernel computes, for the message.
LogicalResult verifyKernel(Operation *fused, ReadBody read, StringRef form) {
  ChainReader body(fused);
  KernelUse use = read(body);
  if (!isa<FusedYieldOp>(body.peek()))
    return fused->emitOpError("cannot compute this '")
           << body.peek()->getName() << "'; it takes " << form;
  unsigned written = 0;
  for (auto [spec, value] : llvm::zip_equal(use.kernel->operands, use.operands)) {
    if (!value && !spec.isOptional)
      return fused->emitOpError("lacks its kernel's '") << spec.name << "'; it takes " << form;
    if (value && spec.access == plan::Access::Write)
      ++written;
    if (value && spec.access == plan::Access::Read && value.getParentBlock() == &getBody(fused))
      return fused->emitOpError("computes its kernel's '")
             << spec.name << "' itself; compute it before this op";
  }
  if (written != fused->getNumResults() ||
      llvm::any_of(getBody(fused).without_terminator(), std::mem_fn(&Operation::use_empty)))
    return fused->emitOpError("must yield each value that its kernel writes once, and no other");
  return success();
}

LogicalResult verifyHeads(Operation *fused) {
  Operation &first = getBody(fused).front();
  const int64_t size = getHeadSize(&first);
  if (size == 0)
    return fused->emitOpError("must start with a rotation, or a norm over single heads");
  const auto isShard = [](Operation &op) {
    return getPlacement(op.getResult(0).getType()) == Placement::Split0;
  };
  for (Operation &op : getBody(fused).without_terminator()) {
    if (isa<CopyOp>(op) ? !holdsWholeHeads(op.getResult(0), size) : getHeadSize(&op) != size)
      return fused->emitOpError("takes heads of ")
             << size << ", which this '" << op.getName() << "' does not; move it out";
    if (isShard(op) != isShard(first))
      return fused->emitOpError("takes a rank's own rows of all its tensors, or of none");
  }
  return success();
}

/// Null unless `op` is an RMS norm, or the gradient of a norm.
Value getNormWeight(Operation *op) {
  return TypeSwitch<Operation *, Value>(op)
      .Case<RmsNormOp, NormGradOp>([](auto norm) { return norm.getWeight(); })
      .Default(Value());
}

} // namespace

Value getYielded(Value value) {
  const auto result = dyn_cast<OpResult>(value);
  if (!result || !result.getOwner()->hasTrait<FusedKernel>())
    return value;
  return getBody(result.getOwner()).back().getOperand(result.getResultNumber());
}

bool isRowNorm(Operation *op) {
  const Value weight = getNormWeight(op);
  if (!weight)
    return isa<LayerNormOp>(op);
  const Type rows = op->getResult(0).getType();
  return getWidth(weight.getType()) == getWidth(rows) && !getFeatureSplit(rows);
}

int64_t getHeadSize(Operation *op) {
  if (const Value weight = getNormWeight(op))
    return isRowNorm(op) || getFeatureSplit(weight.getType()) ? 0 : getWidth(weight.getType());
  return TypeSwitch<Operation *, int64_t>(op)
      .Case<RotaryOp, RotaryGradOp>([](auto rotary) { return rotary.getHeadDim(); })
      .Default(int64_t{0});
}

bool holdsWholeHeads(Value value, int64_t headSize) {
  const std::optional<FeatureSplit> split = getFeatureSplit(value.getType());
  return (split ? split->unit : getWidth(value.getType())) % headSize == 0;
}

/// For the parser, which ends a body that lacks a terminator.
void FusedYieldOp::build(OpBuilder & /*builder*/, OperationState & /*state*/) {}

LogicalResult FusedYieldOp::verify() {
  Operation *fused = (*this)->getParentOp();
  if (fused == nullptr || !fused->hasTrait<FusedKernel>())
    return emitOpError("can only end the body of a tpo.fused op");
  if (!llvm::equal(getOperandTypes(), fused->getResultTypes()))
    return emitOpError("gives (") << getOperandTypes() << "), but its op's results are ("
                                  << fused->getResultTypes() << ")";
  return success();
}

LogicalResult FusedGemmOp::verifyRegions() {
  auto first = dyn_cast<LinearOp>(getBody()->front());
  const Stack stack = first ? getStack(first) : Stack();
  if (!first || std::ssize(stack.linears) > plan::limits::parts ||
      getBody()->getOperations().size() != stack.linears.size() + stack.biases.size() + 1)
    return emitOpError("takes 1 to ")
           << plan::limits::parts << " linears of one stack, with a bias for each or for none";
  if (!llvm::equal(stack.outputs, getBody()->back().getOperands()))
    return emitOpError("must yield the output of each linear, in their order");
  return success();
}

KernelUse FusedReduceAddNormOp::getKernelUse() { return readKernel(*this, readReduceAddNorm); }
LogicalResult FusedReduceAddNormOp::verifyRegions() {
  return verifyKernel(*this, readReduceAddNorm,
                      "a chain of any of a reduction, a bias, an add and a norm over whole rows");
}

KernelUse FusedNormGradOp::getKernelUse() { return readKernel(*this, readNormGrad); }
LogicalResult FusedNormGradOp::verifyRegions() {
  return verifyKernel(*this, readNormGrad,
                      "a norm_grad over whole rows, with any reduce_scatter before it and any add "
                      "after it");
}

KernelUse FusedQkNormRopeOp::getKernelUse() { return readKernel(*this, readQkNormRope); }
LogicalResult FusedQkNormRopeOp::verifyRegions() {
  return failure(failed(verifyKernel(*this, readQkNormRope,
                                     "up to three chains of an rms_norm and a rotary, of either "
                                     "alone, or of a copy")) ||
                 failed(verifyHeads(*this)));
}

KernelUse FusedQkNormRopeGradOp::getKernelUse() { return readKernel(*this, readQkNormRopeGrad); }
LogicalResult FusedQkNormRopeGradOp::verifyRegions() {
  return failure(failed(verifyKernel(*this, readQkNormRopeGrad,
                                     "up to three chains of a rotary_grad and a norm_grad, of "
                                     "either alone, or of a copy")) ||
                 failed(verifyHeads(*this)));
}

} // namespace tpo
