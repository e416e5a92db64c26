#include "LayerCosts.h"

#include "Rates.h"

#include "llvm/ADT/STLExtras.h"

namespace tpo::advisor {
namespace {

using Piece = CompiledModel::Piece;

/// Of the kernels that the host enqueues for a layer.
constexpr double forwardHostShare = 1.0 / 3;
/// All-gathers in each pass through a layer, and as many reduce-scatters.
constexpr double gathersPerPass = 2;

/// Whether the stand-in's kernels differ from the layer's by more than a constant or a mask.
bool isCostOnly(const ModelSpec &model, const LayerSpec &layer) {
  return layer.hasExperts || model.latent || model.hasOutputNorms;
}

CompiledModel::Request layerRequest(const OpPrices &prices, Overlap overlap) {
  return {Piece::Layer, prices.recipe.tp, prices.tokens, prices.recipe.precision == Precision::Fp8,
          overlap};
}

TimeBreakdown breakDown(const KernelTimes &times, double rowTraffic, TpTime tpTime) {
  return {.gemmMicros = times.gemmMicros,
          .rowMicros = times.rowMicros * rowTraffic,
          .tensorCommMicros = tpTime == TpTime::Free ? 0 : times.commMicros};
}

/// With sequence parallelism, the gradients' all-gathers stay exposed, and the inputs' are added.
void hideSums(const Stack &stack, const Recipe &recipe, KernelTimes &backward) {
  const double gatherMicros = recipe.isSequenceParallel ? backward.commMicros / 2 : 0;
  const double backgroundMicros = backward.commMicros - (stack.memory.regathers ? 0 : gatherMicros);
  backward.commMicros =
      gatherMicros + exposedMicros(stack, backgroundMicros, backward.gemmMicros / 2);
}

/// In one pass through a layer.
double collectivesHostMicros(const Stack &stack, const Recipe &recipe) {
  const double collectives = gathersPerPass * (recipe.isSequenceParallel ? 2 : 1);
  return recipe.tp > 1 ? collectives * stack.times.collectiveHostMicros : 0;
}

void waitForHost(TimeBreakdown &time, double hostMicros) {
  time.hostMicros = std::max(0.0, hostMicros - time.totalMicros());
}

} // namespace

void PassCosts::add(const PassCosts &other, double times) {
  forward.add(other.forward, times);
  backward.add(other.backward, times);
  traffic.add(other.traffic, times);
}

LayerCosts::LayerCosts(const Job &job)
    : job(job), model(job), realTokenShare(advisor::realTokenShare(job)),
      lengths(attentionLengths(job)) {
  for (const LayerSpec &layer : job.model.layers)
    if (!llvm::is_contained(kinds, layer))
      kinds.push_back(layer);
  std::ranges::sort(kinds, std::greater(),
                    [&](const LayerSpec &kind) { return llvm::count(job.model.layers, kind); });
  for (const LayerSpec &layer : job.model.layers)
    kindOfLayer.push_back(llvm::find(kinds, layer) - kinds.begin());
}

OpPrices LayerCosts::pricesOf(const LayerSpec &layer, const Recipe &recipe, int64_t tokens) {
  return {job, recipe, model.ratesOf(recipe.tp, recipe.precision == Precision::Fp8),
          model.workOf(layer, recipe), tokens};
}

PassTimes LayerCosts::kernelsOf(const LayerSpec &layer, const OpPrices &prices) {
  PassTimes times = model.timesOf(layerRequest(prices, Overlap::Off));
  const bool isCompiled = !isCostOnly(job.model, layer);
  if (!isCompiled) {
    const PerPass gemms = prices.gemms();
    const PerPass rows = prices.rowKernels();
    times.forward.gemmMicros = gemms.forward;
    times.backward.gemmMicros = gemms.backward;
    times.forward.rowMicros = rows.forward;
    times.backward.rowMicros = rows.backward;
  } else if (!prices.recipe.isSequenceParallel) {
    // Every rank then runs the norms and the residual sums on all the tokens.
    Recipe sharded = prices.recipe;
    sharded.isSequenceParallel = true;
    const PerPass whole = prices.rowKernels();
    const PerPass shard = pricesOf(layer, sharded, prices.tokens).rowKernels();
    times.forward.rowMicros += whole.forward - shard.forward;
    times.backward.rowMicros += whole.backward - shard.backward;
  }
  if (!isCompiled || !prices.recipe.isSequenceParallel)
    times.forward.commMicros = times.backward.commMicros = prices.tensorCollectives(false).micros;

  const StackTimes &stack = job.stack.times;
  const double host = layer.hasExperts ? stack.expertLayerHostMicros : stack.denseLayerHostMicros;
  const double collectivesHost = collectivesHostMicros(job.stack, prices.recipe);
  times.forward.hostMicros =
      std::max(times.forward.hostMicros, (host * forwardHostShare) + collectivesHost);
  times.backward.hostMicros =
      std::max(times.backward.hostMicros, (host * (1 - forwardHostShare)) + collectivesHost);
  return times;
}

void LayerCosts::applyOverlap(const OpPrices &prices, PassTimes &times) {
  const Overlap overlap = prices.recipe.overlap;
  const MethodCosts &method = job.stack.costsOf(methodOf(overlap));
  const PassTimes &serial = model.timesOf(layerRequest(prices, Overlap::Off));
  const PassTimes &overlapped = model.timesOf(layerRequest(prices, overlap));
  for (const auto pass : {&PassTimes::forward, &PassTimes::backward}) {
    const KernelTimes &before = serial.*pass;
    const KernelTimes &after = overlapped.*pass;
    if (before.commMicros <= 0)
      continue;
    // Whatever a method adds to the kernels counts against the communication that it hides.
    const double left =
        std::max(0.0, microsUnder(method, before, after) - before.gemmMicros - before.rowMicros);
    const bool hidesSums = pass == &PassTimes::forward || method.hidesBackwardSums;
    const double reached = hidesSums ? 1 : 0.5;
    (times.*pass).commMicros *= 1 - (reached * (1 - (left / before.commMicros)));
    // Its calls take the place of the framework's collectives, and are counted as no cheaper.
    const double ownHost =
        gathersPerPass * (method.gatherHostMicros + (hidesSums ? method.scatterHostMicros : 0));
    double &host = (times.*pass).hostMicros;
    host = overlap == Overlap::Tpo
               ? std::max(host, after.hostMicros)
               : host + std::max(0.0, ownHost - collectivesHostMicros(job.stack, prices.recipe));
  }
}

void LayerCosts::addRecompute(const OpPrices &prices, PassCosts &costs,
                              const StepTraffic &forwardTraffic) const {
  const TimeBreakdown &forward = costs.forward;
  TimeBreakdown &backward = costs.backward;
  const bool isFull = prices.recipe.recompute == Recompute::Full;
  if (isFull || job.stack.selective == SelectivePolicy::Attention) {
    backward.recomputeMicros += forward.attentionMicros;
    backward.contextCommMicros += forward.contextCommMicros;
    costs.traffic.add(Parallelism::Context, forwardTraffic[Parallelism::Context]);
    if (!isFull)
      return;
  }
  // The last GEMM's reduce-scatter is one of four collectives. Between alternate GEMMs, only the
  // all-gathers run again.
  const bool stopsEarly = job.stack.stopsRecomputeEarly;
  const double gemmShare = (stopsEarly ? 1 - prices.lastGemmShare() : 1) * (isFull ? 1 : 0.5);
  const double commShare = isFull ? (stopsEarly ? 0.75 : 1) : 0.5;
  backward.recomputeMicros += (gemmShare * forward.gemmMicros) + forward.rowMicros;
  backward.tensorCommMicros += commShare * forward.tensorCommMicros;
  backward.expertCommMicros += forward.expertCommMicros;
  costs.traffic.add(Parallelism::Tensor, forwardTraffic[Parallelism::Tensor], commShare);
  costs.traffic.add(Parallelism::Expert, forwardTraffic[Parallelism::Expert]);
}

PassCosts LayerCosts::ofLayer(const LayerSpec &layer, const Recipe &recipe, int64_t tokens,
                              TpTime tpTime) {
  const OpPrices prices = pricesOf(layer, recipe, tokens);
  PassTimes kernels = kernelsOf(layer, prices);
  if (recipe.overlap == Overlap::Off || tpTime == TpTime::Free) {
    if (job.stack.hidesBackwardSums)
      hideSums(job.stack, recipe, kernels.backward);
    return composeLayer(prices, kernels, tpTime);
  }
  const PassCosts serial = composeLayer(prices, kernels, tpTime);
  applyOverlap(prices, kernels);
  const PassCosts overlapped = composeLayer(prices, kernels, tpTime);
  // The other methods overlap whether it pays or not.
  const bool staysSerial = recipe.overlap == Overlap::Tpo && serial.micros() < overlapped.micros();
  return staysSerial ? serial : overlapped;
}

PassCosts LayerCosts::composeLayer(const OpPrices &prices, const PassTimes &kernels,
                                   TpTime tpTime) const {
  const Recipe &recipe = prices.recipe;
  const PerPass attention = prices.attention(lengths);
  const PerPass casts = prices.fp8Casts();
  const TransferCost tensor = prices.tensorCollectives(false);
  const TransferCost withinExperts = prices.tensorCollectives(true);
  const TransferCost experts = prices.expertExchange();
  const TransferCost context = prices.contextExchange();
  const bool isRing = recipe.contextExchange == ContextExchange::Ring;

  PassCosts costs;
  const auto addPass = [&](KernelTimes times, double PerPass::*pass, double contextTimes) {
    times.commMicros += withinExperts.micros;
    TimeBreakdown time = breakDown(times, job.stack.times.rowTraffic, tpTime);
    time.attentionMicros = attention.*pass;
    time.rowMicros += casts.*pass;
    time.expertCommMicros = experts.micros;
    time.contextCommMicros =
        exposedMicros(job.stack, contextTimes * context.micros, isRing ? attention.*pass : 0);
    costs.traffic.add(Parallelism::Tensor, tensor.traffic);
    costs.traffic.add(Parallelism::Tensor, withinExperts.traffic);
    costs.traffic.add(Parallelism::Expert, experts.traffic);
    costs.traffic.add(Parallelism::Context, context.traffic, contextTimes);
    return time;
  };
  costs.forward = addPass(kernels.forward, &PerPass::forward, 1);
  if (job.mode == Mode::Train) {
    const StepTraffic forwardTraffic = costs.traffic;
    // A ring passes the keys and values around again, and their gradients with them.
    costs.backward = addPass(kernels.backward, &PerPass::backward, isRing ? 2 : 1);

    if (job.stack.memory.regathers && recipe.isSequenceParallel)
      costs.traffic.add(Parallelism::Tensor, tensor.traffic, 0.5);
    if (recipe.recompute != Recompute::None)
      addRecompute(prices, costs, forwardTraffic);
    waitForHost(costs.backward,
                kernels.backward.hostMicros +
                    (recipe.recompute == Recompute::Full ? kernels.forward.hostMicros : 0));
  }
  waitForHost(costs.forward, kernels.forward.hostMicros);
  return costs;
}

PassCosts LayerCosts::ofEnd(Piece end, const Recipe &recipe, TpTime tpTime) {
  // Inference needs the logits of each sequence's last token only.
  const int64_t tokens = end == Piece::Head && job.mode != Mode::Train
                             ? recipe.microBatch
                             : microBatchTokens(job, recipe);
  const PassTimes &times = model.timesOf({end, recipe.tp, tokens});
  // Each copy of the logits that a loss keeps is written and read.
  const double rowTraffic =
      std::max(job.stack.times.rowTraffic, job.stack.memory.logitBytes / elementBytes);
  PassCosts costs{breakDown(times.forward, rowTraffic, tpTime),
                  breakDown(times.backward, rowTraffic, tpTime)};
  const TransferCost hidden =
      tensorGroup(job, recipe.tp)
          .price(network::Op::AllGather, elementBytes * tokens * job.model.hiddenSize);
  costs.traffic.add(Parallelism::Tensor, hidden.traffic, job.mode == Mode::Train ? 2 : 1);
  return costs;
}

LayerTimeline LayerCosts::timeline(const LayerSpec &layer, const Recipe &recipe) {
  const OpPrices prices = pricesOf(layer, recipe, microBatchTokens(job, recipe));
  const PerPass attention = prices.attention(lengths);
  LayerTimeline timeline{.overlap = recipe.overlap, .isStandIn = isCostOnly(job.model, layer)};
  const auto addAttention = [&](const char *name, bool isBackward, double micros) {
    timeline.spans.push_back({TimelineSpan::Kind::Attention, name, plan::computeLane, isBackward,
                              timeline.micros, timeline.micros + micros});
    timeline.micros += micros;
  };
  addAttention("attention", false, attention.forward);
  model.trace(layerRequest(prices, recipe.overlap), /*isBackward=*/false, timeline);
  if (job.mode == Mode::Train) {
    model.trace(layerRequest(prices, recipe.overlap), /*isBackward=*/true, timeline);
    addAttention("attention_grad", true, attention.backward);
  }
  return timeline;
}

} // namespace tpo::advisor
