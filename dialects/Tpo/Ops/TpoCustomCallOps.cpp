// tpo.custom_call and its gradient: their verifiers, sharding, derivative and kernels.
#include "Tpo/Interfaces/Adjoints.h"
#include "Tpo/TpoOps.h"
#include "kernels/custom_call/CustomCall.h"
#include "plan/Limits.h"

#include "llvm/Support/JSON.h"

using namespace mlir;

namespace tpo {
namespace {

using enum Placement;
using kernels::CustomCall;

/// The activations, which come before the parameters.
OperandRange getInputs(auto op) {
  const OperandRange arguments = op.getArguments();
  return arguments.take_front(llvm::count_if(arguments.getTypes(), isActivation));
}

OperandRange getParameters(auto op) { return op.getArguments().drop_front(getInputs(op).size()); }

LogicalResult verifyCount(Operation *op, StringRef what, size_t count, size_t least) {
  if (count >= least && count <= CustomCall::maxOperands)
    return success();
  return op->emitOpError("has ") << count << " " << what << "; give it " << least << " to "
                                 << CustomCall::maxOperands;
}

/// What a call and its gradient have in common.
LogicalResult verifyCall(auto op, size_t outputCount) {
  if (op.getTarget().empty() || op.getTarget().size() > plan::limits::nameBytes)
    return op.emitOpError("has a target of ")
           << op.getTarget().size() << " bytes; name it in 1 to " << plan::limits::nameBytes;
  // They travel through JSON, and arrive as C strings.
  for (const StringRef text : {op.getTarget(), op.getOpaque().value_or("")})
    if (text.contains('\0') || !llvm::json::isUTF8(text))
      return op.emitOpError("has a target or an opaque string that is not text; use UTF-8 with no "
                            "NUL, such as base64");
  if (!llvm::all_of(getInputs(op).getTypes(), isActivation))
    return op.emitOpError("has a parameter before an activation; list the activations first");
  return failure(failed(verifyCount(op, "activations", getInputs(op).size(), 1)) ||
                 failed(verifyCount(op, "parameters", getParameters(op).size(), 0)) ||
                 failed(verifyCount(op, "outputs", outputCount, 1)));
}

/// The sizes of the dimensions whose features `signature` splits.
SmallVector<int64_t> getSplitSizes(CustomCallOp op, const Signature &signature) {
  SmallVector<int64_t> sizes;
  const auto add = [&](Type type, Placement placement) {
    if (splitsFeatures(type, placement))
      sizes.push_back(cast<ShapedType>(type).getDimSize(placement == Split1 ? 1 : 0));
  };
  for (auto [type, placement] : llvm::zip_equal(op.getOperandTypes(), signature.operands))
    add(type, placement);
  for (const Type type : op.getResultTypes())
    add(type, signature.result);
  return sizes;
}

/// Null if ranks could compute the op under `signature`, which has a layout for each operand.
const char *findFault(CustomCallOp op, const Signature &signature) {
  const ArrayRef<Placement> operands = signature.operands;
  const ArrayRef<Placement> inputs = operands.take_front(getInputs(op).size());
  const auto areAll = [](ArrayRef<Placement> placements, Placement wanted) {
    return llvm::all_of(placements, [&](Placement each) { return each == wanted; });
  };
  if (llvm::is_contained(operands, Partial))
    return "takes a partial sum; use replicated, and it is reduced first";
  for (auto [type, placement] : llvm::zip_equal(op.getOperandTypes(), operands))
    if (isVector(type) && placement == Split1)
      return "splits dimension 1 of a vector; use split<0>";

  if (signature.result == Split0 || llvm::is_contained(inputs, Split0)) {
    if (op.getMixesTokens())
      return "splits the tokens that the call mixes; use replicated or split<1>";
    if (signature.result != Split0 || !areAll(inputs, Split0) ||
        !areAll(operands.drop_front(inputs.size()), Replicated))
      return "splits tokens; make all activations split<0>, and all parameters replicated";
    return nullptr;
  }
  if (signature.result == Replicated && !areAll(operands, Replicated))
    return "gives every rank the whole result from a part of an operand; use split<1> or partial";
  if (signature.result == Partial && areAll(operands, Replicated))
    return "would count the result once for each rank; use replicated";
  // No partial sum can pass from one function of a plan to the next.
  if (op.getMixesTokens() && signature.result != Replicated &&
      (signature.result != Split1 || !areAll(inputs, Split1)))
    return "would leave a partial result or gradient, which a call that mixes tokens cannot; make "
           "all activations split<1>";
  return nullptr;
}

LogicalResult verifyRule(CustomCallOp op) {
  const ShardingRule rule = op.getShardingRule();
  for (auto [index, signature] : llvm::enumerate(rule.signatures)) {
    const auto refuse = [&] {
      return op.emitOpError("has a rule whose signature ") << index << " ";
    };
    if (signature.operands.size() != op.getNumOperands())
      return refuse() << "lists " << signature.operands.size() << " operands; list all "
                      << op.getNumOperands();
    if (const char *fault = findFault(op, signature))
      return refuse() << fault;
    for (const int64_t size : getSplitSizes(op, signature))
      if (size % rule.unit != 0)
        return refuse() << "splits " << size << " features in units of " << rule.unit
                        << "; use a unit that divides them";
  }
  return success();
}

KernelUse useCall(const CustomCall &kernel, auto op) {
  KernelUse use(kernel);
  for (auto [input, operand] : llvm::zip_first(getInputs(op), kernel.inputs))
    use.set(operand, input);
  for (auto [parameter, operand] : llvm::zip_first(getParameters(op), kernel.weights))
    use.set(operand, parameter);
  return use.set(kernel.target, op.getTarget().str())
      .set(kernel.opaque, op.getOpaque().value_or("").str())
      .set(kernel.flopsPerRow, op.getFlopsPerRow())
      .set(kernel.bytesPerRow, op.getBytesPerRow());
}

/// As for a GEMM, a backward is taken to cost twice its forward.
uint64_t getBackwardCost(uint64_t forward) {
  return std::min<uint64_t>(2 * forward, std::numeric_limits<int64_t>::max());
}

} // namespace

bool needsWholeBatch(Operation *op) {
  if (auto call = dyn_cast<CustomCallOp>(op))
    return call.getMixesTokens();
  if (auto gradient = dyn_cast<CustomCallGradOp>(op))
    return gradient.getMixesTokens();
  return op->hasTrait<WholeBatch>();
}

LogicalResult CustomCallOp::verify() {
  return failure(failed(verifyCall(*this, getNumResults())) || failed(verifyRule(*this)) ||
                 failed(verifyLayouts(*this)));
}

ShardingRule CustomCallOp::getShardingRule() {
  ShardingRule rule;
  if (const ShardingRuleAttr given = getRuleAttr()) {
    rule.unit = given.getUnit();
    for (const ArrayRef<int8_t> codes : given.getSignatures()) {
      Signature &signature = rule.signatures.emplace_back();
      for (const int8_t code : codes)
        signature.operands.push_back(static_cast<Placement>(code));
      signature.result = signature.operands.pop_back_val();
    }
  }
  if (!rule.signatures.empty())
    return rule;
  Signature signature{SmallVector<Placement, 3>(getNumOperands(), Replicated), Replicated};
  rule.signatures.push_back(signature);
  if (!getMixesTokens()) {
    std::fill_n(signature.operands.begin(), getInputs(*this).size(), Split0);
    signature.result = Split0;
    rule.signatures.push_back(signature);
  }
  return rule;
}

/// Dimensions of different sizes line up on a rank only if every rank has the same share of each.
/// Ranks that held copies of a unit would each add it to a partial result.
LogicalResult CustomCallOp::checkRankCount(int64_t tp) {
  SmallVector<FeatureSplit> splits;
  for (const Type type : llvm::concat<Type>(getOperandTypes(), getResultTypes()))
    if (const std::optional<FeatureSplit> split = getFeatureSplit(type))
      splits.push_back(*split);
  const bool areAlike = llvm::all_equal(llvm::map_range(splits, std::mem_fn(&FeatureSplit::size)));
  for (const FeatureSplit split : splits) {
    const auto refuse = [&] {
      return mlir::emitError(getLoc(), "the call of '")
             << getTarget() << "' cannot split " << split.size << " features in units of "
             << split.unit << " over tp=" << tp;
    };
    if (!areAlike && split.size % (split.unit * tp) != 0)
      return refuse() << ", since it splits other sizes with them; use a tp that divides the "
                         "units of each";
    if (getPlacement(getType(0)) == Partial && split.units() < tp)
      return refuse() << "; use at most tp=" << split.units();
  }
  return success();
}

void CustomCallOp::differentiate(Adjoints &adjoints) {
  const Placement placement = getPlacement(getType(0)).value();
  const bool isWhole = isDifferentiatedOnEveryRank();
  const bool takesOwnRows = !isWhole && (placement == Replicated || placement == Split0);

  SmallVector<bool> isUsed;
  SmallVector<Value> outputGrads;
  for (const Value output : getOutputs())
    if (isUsed.emplace_back(adjoints.hasTerms(output)))
      outputGrads.push_back(isWhole || placement == Partial ? adjoints.replicatedSum(output)
                                                            : adjoints.sum(output));
  SmallVector<Value> arguments(getArguments());
  SmallVector<Type> gradTypes;
  for (Value &input : MutableArrayRef(arguments).take_front(getInputs(*this).size())) {
    if (takesOwnRows)
      input = adjoints.ownRows(input);
    const bool isShared = !isWhole && getPlacement(input.getType()) == Replicated;
    gradTypes.push_back(isShared ? withPlacement(input.getType(), Partial) : input.getType());
  }

  auto gradients = adjoints.create<CustomCallGradOp>(
      gradTypes, arguments, outputGrads, getTarget(), getOpaqueAttr(),
      getBackwardCost(getFlopsPerRow()), getBackwardCost(getBytesPerRow()), isUsed,
      getMixesTokens());
  // A partial sum is reduced at once: the op has effects, so it cannot be cloned into a later
  // region that would use one.
  for (auto [input, gradient] : llvm::zip_equal(getInputs(*this), gradients.getResults()))
    adjoints.add(input, getPlacement(gradient.getType()) == Partial
                            ? adjoints.create<ReduceScatterOp>(gradient).getResult()
                            : Value(gradient));
}

KernelUse CustomCallOp::getKernelUse() {
  const CustomCall &kernel = getMixesTokens() ? kernels::batchCustomCall : kernels::customCall;
  KernelUse use = useCall(kernel, *this);
  for (auto [output, operand] : llvm::zip_first(getOutputs(), kernel.outputs))
    use.set(operand, output);
  return use;
}

LogicalResult CustomCallGradOp::verify() {
  if (failed(verifyCall(*this, getUsed().size())))
    return failure();
  if (const size_t used = llvm::count(getUsed(), true);
      used == 0 || used != getOutputGrads().size())
    return emitOpError("has ") << getOutputGrads().size() << " output gradients and " << used
                               << " used outputs; give one for each, and at least one";
  if (!llvm::equal(getInputs(*this).getTypes(), getResultTypes(), [](Type input, Type gradient) {
        return withoutLayout(input) == withoutLayout(gradient);
      }))
    return emitOpError("expects a result for each activation, with its shape");
  for (const Type type : llvm::concat<Type>(getOperandTypes(), getResultTypes()))
    if (!getPlacement(type))
      return emitOpError("has a tensor with no layout; let --tpo-differentiate write this op");
  return success();
}

KernelUse CustomCallGradOp::getKernelUse() {
  const CustomCall &kernel =
      getMixesTokens() ? kernels::batchCustomCallGrad : kernels::customCallGrad;
  KernelUse use = useCall(kernel, *this);
  auto outputGrad = getOutputGrads().begin();
  for (auto [isUsed, operand] : llvm::zip_first(getUsed(), kernel.outputs))
    if (isUsed)
      use.set(operand, *outputGrad++);
  for (auto [gradient, operand] : llvm::zip_first(getInputGrads(), kernel.inputGrads))
    use.set(operand, gradient);
  if (!getUsed().back())
    use.set(kernel.outputCount, std::ssize(getUsed()));
  return use;
}

} // namespace tpo
