// The verifiers, sharding rules, derivatives and kernels of a mixture of experts' ops.
#include "Tpo/Interfaces/Adjoints.h"
#include "Tpo/Ops/Shapes.h"
#include "Tpo/TpoOps.h"
#include "kernels/experts/Experts.h"
#include "plan/Limits.h"

#include <cmath>

using namespace mlir;

namespace tpo {
namespace {

using enum Placement;

int64_t getRowsPerExpert(Value weight, TypedValue<RoutingType> routing) {
  return cast<ShapedType>(weight.getType()).getDimSize(0) / routing.getType().getExperts();
}

LogicalResult verifyLogits(Operation *op, Value logits, RoutingType routing) {
  return verifyWidth(op, "logits", logits.getType(), routing.getExperts());
}

/// A weight that has no layout yet passes.
LogicalResult verifyExpertRows(Operation *op, StringRef role, Value weight, RoutingType routing,
                               int64_t rows) {
  const int64_t given = cast<ShapedType>(weight.getType()).getDimSize(0);
  if (given % routing.getExperts() != 0 || given / routing.getExperts() != rows)
    return op->emitOpError("expects its ") << role << " to have " << rows << " rows for each of "
                                           << routing.getExperts() << " experts, not " << given;
  const std::optional<Placement> placement = getPlacement(weight.getType());
  if (placement && (placement != Split0 || getFeatureSplit(weight.getType())->unit != rows))
    return op->emitOpError("splits its ")
           << role << " by whole experts; use #tpo.split<0, unit = " << rows << ">";
  return success();
}

/// Of tpo.grouped_mlp or its gradient, where `tokens` is the input or the result's gradient.
template <typename Op>
LogicalResult verifyGroupedMlp(Op op, Value tokens, Value downBias) {
  const RoutingType routing = op.getRouting().getType();
  const int64_t hidden = getWidth(tokens.getType());
  const int64_t inner = getWidth(op.getDown().getType());
  if (failed(verifyWidth(op, "routing weights", op.getRoutingWeights().getType(),
                         routing.getSlots())) ||
      failed(verifyWidth(op, "first weight", op.getGateUp().getType(), hidden)) ||
      failed(verifyExpertRows(op, "first weight", op.getGateUp(), routing, 2 * inner)) ||
      failed(verifyExpertRows(op, "second weight", op.getDown(), routing, hidden)) ||
      (downBias && failed(verifyExpertRows(op, "second bias", downBias, routing, hidden))))
    return failure();
  if (const Value projected = op.getProjected();
      projected &&
      projected.getType() != SlotsType::get(op.getContext(), routing.getSlots(), 2 * inner))
    return op.emitOpError("keeps its gate and up as !tpo.slots<")
           << routing.getSlots() << ", " << 2 * inner << ">; use that type";
  return success();
}

LogicalResult verifyLoad(Operation *op, Value load) {
  const auto type = cast<RankedTensorType>(load.getType());
  if (!type.getElementType().isF32() || getWidth(type) % 2 != 0)
    return op->emitOpError("expects the load to have two f32 columns for each expert");
  return success();
}

LogicalResult verifyBalance(Operation *op, Value load, double coefficient) {
  if (!std::isfinite(coefficient))
    return op->emitOpError("expects its coefficient to be finite");
  return verifyLoad(op, load);
}

/// A kernel leaves out what nothing reads.
Value ifUsed(Value result) { return result && !result.use_empty() ? result : Value(); }

template <typename Op>
KernelUse useRoutingWeights(const kernels::RoutingWeightsKernel &kernel, Op op) {
  return KernelUse(kernel)
      .set(kernel.logits, op.getLogits())
      .set(kernel.routing, op.getRouting())
      .set(kernel.normalizes, op.getNormalize());
}

template <typename Op>
KernelUse useGroupedMlp(const kernels::GroupedMlpKernel &kernel, Op op) {
  return KernelUse(kernel)
      .set(kernel.routing, op.getRouting())
      .set(kernel.experts, op.getRouting().getType().getExperts())
      .set(kernel.slotWeights, op.getRoutingWeights())
      .set(kernel.gateUp, op.getGateUp())
      .set(kernel.down, op.getDown())
      .set(kernel.function, plan::toString(op.getFunction()));
}

template <typename Op>
KernelUse useBalanceLoss(const kernels::BalanceLossKernel &kernel, Op op) {
  return KernelUse(kernel)
      .set(kernel.load, op.getLoad())
      .set(kernel.labels, op.getLabels())
      .set(kernel.layers, op.getLayers())
      .set(kernel.coefficient, op.getCoefficient());
}

} // namespace

LogicalResult RoutingType::verify(function_ref<InFlightDiagnostic()> emitError, int64_t slots,
                                  int64_t experts) {
  if (slots < 1 || slots > experts || experts > plan::limits::width)
    return emitError() << "a routing cannot pick " << slots << " of " << experts
                       << " experts; pick from 1 to all, of at most " << plan::limits::width;
  return success();
}

LogicalResult SlotsType::verify(function_ref<InFlightDiagnostic()> emitError, int64_t slots,
                                int64_t width) {
  if (slots < 1 || width < 1 || width > plan::limits::width / slots)
    return emitError() << "a row cannot have " << slots << " slots of " << width
                       << " columns; use 1 to " << plan::limits::width << " columns in all";
  return success();
}

LogicalResult TopKOp::verify() {
  return failure(failed(verifyLogits(*this, getLogits(), getType())) ||
                 failed(verifyLayouts(*this)));
}

ShardingRule TopKOp::getShardingRule() { return {.signatures = {{{Replicated}, Replicated}}}; }

KernelUse TopKOp::getKernelUse() {
  const auto &kernel = kernels::topK;
  return KernelUse(kernel).set(kernel.logits, getLogits()).set(kernel.routing, getResult());
}

LogicalResult RoutingWeightsOp::verify() {
  const RoutingType routing = getRouting().getType();
  return failure(failed(verifyLogits(*this, getLogits(), routing)) ||
                 failed(verifyWidth(*this, "result", getType(), routing.getSlots())) ||
                 failed(verifyLayouts(*this)));
}

ShardingRule RoutingWeightsOp::getShardingRule() {
  return {.signatures = {{{Replicated}, Replicated}}};
}

void RoutingWeightsOp::differentiate(Adjoints &adjoints) {
  const Value outputGrad = adjoints.sum(getResult());
  const Value logits = adjoints.ownRows(getLogits());
  adjoints.add(getLogits(),
               adjoints.create<RoutingWeightsGradOp>(logits.getType(), outputGrad, logits,
                                                     getRouting(), getNormalize()));
}

KernelUse RoutingWeightsOp::getKernelUse() {
  const auto &kernel = kernels::routingWeights;
  return useRoutingWeights(kernel, *this).set(kernel.output, getResult());
}

LogicalResult RoutingWeightsGradOp::verify() {
  const RoutingType routing = getRouting().getType();
  const Type outputGrad = getOutputGrad().getType();
  return failure(failed(verifyLogits(*this, getLogits(), routing)) ||
                 failed(verifyWidth(*this, "output gradient", outputGrad, routing.getSlots())) ||
                 failed(verifyPlacements(*this, {outputGrad, getType()}, {{Split0, Split0}})));
}

KernelUse RoutingWeightsGradOp::getKernelUse() {
  const auto &kernel = kernels::routingWeightsGrad;
  return useRoutingWeights(kernel, *this)
      .set(kernel.outputGrad, getOutputGrad())
      .set(kernel.logitsGrad, getResult());
}

LogicalResult GroupedMlpOp::verify() {
  const OperandRange biases = getBiases();
  if (!biases.empty() && biases.size() != 2)
    return emitOpError("expects a bias for both of its weights, or for neither");
  if (failed(verifyGroupedMlp(*this, getInput(), biases.empty() ? Value() : biases.back())) ||
      (!biases.empty() &&
       failed(verifyExpertRows(*this, "first bias", biases.front(), getRouting().getType(),
                               getRowsPerExpert(getGateUp(), getRouting())))))
    return failure();
  return verifyResultAndLayouts(*this);
}

ShardingRule GroupedMlpOp::getShardingRule() {
  ShardingRule rule{.signatures = {{{Replicated, Replicated}, Partial}}, .operandUnits = {1, 1}};
  for (const Value weight : getOperands().drop_front(2).drop_back()) {
    rule.signatures.front().operands.push_back(Split0);
    rule.operandUnits.push_back(getRowsPerExpert(weight, getRouting()));
  }
  return rule;
}

/// Ranks that held copies of an expert would each add its result.
LogicalResult GroupedMlpOp::checkRankCount(int64_t tp) {
  const int64_t experts = getRouting().getType().getExperts();
  if (experts >= tp)
    return success();
  return mlir::emitError(getLoc())
         << experts << " experts cannot be split over tp=" << tp << "; use at most tp=" << experts;
}

void GroupedMlpOp::differentiate(Adjoints &adjoints) {
  const Value outputGrad = adjoints.replicatedSum(getResult());
  const Value weights = getRoutingWeights();
  const Value gateUpBias = getBiases().empty() ? Value() : getBiases().front();
  const Value downBias = getBiases().empty() ? Value() : getBiases().back();
  const auto slotsOf = [&](int64_t width) {
    return SlotsType::get(getContext(), getRouting().getType().getSlots(), width);
  };
  const int64_t inner = getWidth(getDown().getType());

  OpBuilder forward(*this);
  auto kept =
      GroupedMlpOp::create(forward, getLoc(), TypeRange{getResult().getType(), slotsOf(2 * inner)},
                           getOperands(), getProperties());
  auto grads = adjoints.create<GroupedMlpGradOp>(
      getResult().getType(), withPlacement(weights.getType(), Partial), slotsOf(2 * inner),
      slotsOf(inner), outputGrad, weights, kept.getProjected(), getGateUp(), getDown(), downBias,
      getRouting(), getFunctionAttr());
  adjoints.add(getInput(), grads.getInputGrad());
  adjoints.add(weights, grads.getRoutingWeightsGrad());
  const auto train = [&](Value weight, Value productGrad, Value input) {
    if (weight && adjoints.isNeeded(weight))
      adjoints.create<GroupedWeightGradOp>(productGrad, weight, getRouting(), input);
  };
  train(getDown(), outputGrad, grads.getActivated());
  train(downBias, outputGrad, weights);
  train(getGateUp(), grads.getProjectedGrad(), getInput());
  train(gateUpBias, grads.getProjectedGrad(), Value());

  getResult().replaceAllUsesWith(kept.getResult());
  erase();
}

KernelUse GroupedMlpOp::getKernelUse() {
  const auto &kernel = kernels::groupedMlp;
  KernelUse use = useGroupedMlp(kernel, *this);
  if (!getBiases().empty())
    use.set(kernel.gateUpBias, getBiases().front()).set(kernel.downBias, getBiases().back());
  const Value projected = ifUsed(getProjected());
  return use.set(kernel.input, getInput())
      .set(kernel.output, projected ? ifUsed(getResult()) : Value(getResult()))
      .set(kernel.projected, projected);
}

LogicalResult GroupedMlpGradOp::verify() {
  const Type outputGrad = getOutputGrad().getType();
  const Type weights = getRoutingWeights().getType();
  if (failed(verifyGroupedMlp(*this, getOutputGrad(), getDownBias())) ||
      failed(verifyPlacements(*this, {outputGrad, weights}, {{Replicated, Replicated}})))
    return failure();
  const SlotsType projected = getProjected().getType();
  const std::array<Type, 4> expected{
      withPlacement(outputGrad, Partial), withPlacement(weights, Partial), projected,
      SlotsType::get(getContext(), projected.getSlots(), projected.getWidth() / 2)};
  if (!llvm::equal(getResultTypes(), expected))
    return emitOpError("expects its results to be ") << ArrayRef<Type>(expected);
  return success();
}

KernelUse GroupedMlpGradOp::getKernelUse() {
  const auto &kernel = kernels::groupedMlpGrad;
  return useGroupedMlp(kernel, *this)
      .set(kernel.downBias, getDownBias())
      .set(kernel.outputGrad, getOutputGrad())
      .set(kernel.projected, getProjected())
      .set(kernel.inputGrad, getInputGrad())
      .set(kernel.slotWeightsGrad, getRoutingWeightsGrad())
      .set(kernel.projectedGrad, getProjectedGrad())
      .set(kernel.activated, ifUsed(getActivated()));
}

LogicalResult GroupedWeightGradOp::verify() {
  const RoutingType routing = getRouting().getType();
  const Type weight = getWeight().getType();
  const auto runOf = [](Type factor) {
    const auto slots = dyn_cast<SlotsType>(factor);
    return slots ? slots.getWidth() : getWidth(factor);
  };
  for (const Value factor : {Value(getOutputGrad()), Value(getInput())}) {
    const auto slots = factor ? dyn_cast<SlotsType>(factor.getType()) : SlotsType();
    if (slots ? slots.getSlots() != routing.getSlots()
              : factor && getPlacement(factor.getType()) != Replicated)
      return emitOpError("expects each factor to be replicated, or to have ")
             << routing.getSlots() << " slots";
  }
  const int64_t wanted = isVector(weight) ? routing.getSlots() : getWidth(weight);
  if (getInput() ? runOf(getInput().getType()) != wanted : !isVector(weight))
    return emitOpError("expects its input to be ") << wanted << " wide";
  return verifyExpertRows(*this, "weight", getWeight(), routing, runOf(getOutputGrad().getType()));
}

KernelUse GroupedWeightGradOp::getKernelUse() {
  const auto &kernel = kernels::groupedWeightGrad;
  return KernelUse(kernel)
      .set(kernel.routing, getRouting())
      .set(kernel.experts, getRouting().getType().getExperts())
      .set(kernel.outputGrad, getOutputGrad())
      .set(kernel.input, getInput())
      .set(kernel.weight, getWeight());
}

LogicalResult GateOp::verify() {
  if (failed(verifyWidth(*this, "gate", getGate().getType(), 1)))
    return failure();
  return verifyResultAndLayouts(*this);
}

ShardingRule GateOp::getShardingRule() {
  return {.signatures = {{{Replicated, Replicated}, Replicated},
                         {{Split0, Split0}, Split0},
                         {{Split1, Replicated}, Split1}}};
}

void GateOp::differentiate(Adjoints &adjoints) {
  const Value outputGrad = adjoints.sum(getResult());
  const bool isSplit = getPlacement(getType()) == Split1;
  const Value gate = isSplit ? Value(getGate()) : adjoints.ownRows(getGate());
  const Value input = adjoints.ownRows(getInput());
  adjoints.add(getInput(), adjoints.create<GateOp>(outputGrad.getType(), outputGrad, gate));
  adjoints.add(getGate(), adjoints.create<GateGradOp>(
                              withPlacement(gate.getType(), isSplit ? Partial : Split0), outputGrad,
                              input, gate));
}

KernelUse GateOp::getKernelUse() {
  const auto &kernel = kernels::rowGate;
  return KernelUse(kernel)
      .set(kernel.input, getInput())
      .set(kernel.logit, getGate())
      .set(kernel.output, getResult());
}

LogicalResult GateGradOp::verify() {
  const Type gate = getGate().getType();
  return failure(
      failed(verifyWidth(*this, "gate", gate, 1)) ||
      failed(verifyWidth(*this, "result", getType(), 1)) ||
      failed(verifyPlacements(*this, {getInput().getType(), gate, getType()},
                              {{Split0, Split0, Split0}, {Split1, Replicated, Partial}})));
}

KernelUse GateGradOp::getKernelUse() {
  const auto &kernel = kernels::rowGateGrad;
  return KernelUse(kernel)
      .set(kernel.input, getInput())
      .set(kernel.logit, getGate())
      .set(kernel.outputGrad, getOutputGrad())
      .set(kernel.logitGrad, getResult());
}

LogicalResult RouterLoadOp::verify() {
  const RoutingType routing = getRouting().getType();
  return failure(failed(verifyLogits(*this, getLogits(), routing)) ||
                 failed(verifyWidth(*this, "result", getType(), 2 * routing.getExperts())) ||
                 failed(verifyLoad(*this, getResult())) || failed(verifyLayouts(*this)));
}

ShardingRule RouterLoadOp::getShardingRule() { return {.signatures = {{{Split0}, Split0}}}; }

void RouterLoadOp::differentiate(Adjoints &adjoints) {
  adjoints.add(getLogits(), adjoints.create<RouterLoadGradOp>(
                                getLogits().getType(), adjoints.sum(getResult()), getLogits()));
}

KernelUse RouterLoadOp::getKernelUse() {
  const auto &kernel = kernels::routerLoad;
  return KernelUse(kernel)
      .set(kernel.logits, getLogits())
      .set(kernel.routing, getRouting())
      .set(kernel.load, getResult());
}

LogicalResult RouterLoadGradOp::verify() {
  const Type loadGrad = getLoadGrad().getType();
  return failure(failed(verifyWidth(*this, "load", loadGrad, 2 * getWidth(getType()))) ||
                 failed(verifyLoad(*this, getLoadGrad())) ||
                 failed(verifyPlacements(*this, loadGrad, {{Split0}})) ||
                 failed(verifyPlacements(*this, getType(), {{Split0}})));
}

KernelUse RouterLoadGradOp::getKernelUse() {
  const auto &kernel = kernels::routerLoadGrad;
  return KernelUse(kernel)
      .set(kernel.loadGrad, getLoadGrad())
      .set(kernel.logits, getLogits())
      .set(kernel.logitsGrad, getResult());
}

LogicalResult BalanceLossOp::verify() {
  return failure(failed(verifyBalance(*this, getLoad(), getCoefficient())) ||
                 failed(verifyLayouts(*this)));
}

ShardingRule BalanceLossOp::getShardingRule() {
  return {.signatures = {{{Replicated}, Replicated}}};
}

void BalanceLossOp::differentiate(Adjoints &adjoints) {
  adjoints.add(getLoad(), adjoints.create<BalanceLossGradOp>(getLoad().getType(), getLoad(),
                                                             getLabels(), adjoints.sum(getResult()),
                                                             getLayers(), getCoefficient()));
}

KernelUse BalanceLossOp::getKernelUse() {
  const auto &kernel = kernels::balanceLoss;
  return useBalanceLoss(kernel, *this).set(kernel.totals, getResult());
}

LogicalResult BalanceLossGradOp::verify() {
  return failure(failed(verifyBalance(*this, getLoad(), getCoefficient())) ||
                 failed(verifyPlacements(*this, getType(), {{Replicated}})));
}

KernelUse BalanceLossGradOp::getKernelUse() {
  const auto &kernel = kernels::balanceLossGrad;
  return useBalanceLoss(kernel, *this)
      .set(kernel.scale, getScale())
      .set(kernel.loadGrad, getResult());
}

} // namespace tpo
