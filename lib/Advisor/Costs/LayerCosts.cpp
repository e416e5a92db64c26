#include "LayerCosts.h"

#include "Pipeline.h"
#include "Timeline.h"
#include "tpo/Simulator/StepCost.h"

#include "llvm/ADT/STLExtras.h"

namespace tpo::advisor {
namespace {

using Piece = CompiledModel::Piece;

/// Of the kernels that the host enqueues for a layer.
constexpr double forwardHostShare = 1.0 / 3;

/// A mixer and an MLP each have one all-gather in each pass, and one reduce-scatter.
double blocksOf(const LayerSpec &layer) {
  return (layer.mixer == Mixer::None ? 0 : 1) + (layer.hasMlp ? 1 : 0);
}

/// Whether the stand-in's kernels differ from the layer's by more than a constant or a mask.
bool isCostOnly(const ModelSpec &model, const LayerSpec &layer) {
  // The stand-in for a mixture has the experts' arithmetic, which its dense layers do not.
  return model.experts || model.latent || model.hasOutputNorms || model.hasOutputGate ||
         model.globalKv || layer.mixer != Mixer::Attention || !layer.hasMlp;
}

CompiledModel::Request layerRequest(const OpPrices &prices, Overlap overlap, int linkRung = 0) {
  // A plan's row kernels would gain from narrow weights too.
  Kernels kernels = prices.kernels;
  kernels.bytesPerWeight = elementBytes;
  return {Piece::Layer, kernels, prices.tokens, overlap, linkRung};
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

/// For both passes, without its collectives.
double layerHostMicros(const OpPrices &prices) {
  const StackTimes &stack = prices.job.stack.times;
  const double missing = (2 - blocksOf(prices.layer)) * stack.denseLayerHostMicros / 2;
  if (!prices.layer.hasExperts)
    return stack.denseLayerHostMicros - missing;
  return stack.expertLayerHostMicros - missing +
         (stack.expertHostMicros * prices.job.model.experts->count / prices.recipe.ep);
}

/// In one pass through a layer.
double collectivesHostMicros(const OpPrices &prices) {
  const double collectives = blocksOf(prices.layer) * (prices.recipe.isSequenceParallel ? 2 : 1);
  return prices.recipe.tp > 1 ? collectives * prices.job.stack.times.collectiveHostMicros : 0;
}

/// One micro-batch's forward runs in turns with another's backward, except in the warm-up.
void hideExpertTraffic(const Job &job, const Recipe &recipe, PassCosts &costs) {
  const double commMicros = costs.forward.expertCommMicros + costs.backward.expertCommMicros;
  if (commMicros == 0)
    return;
  // A sweep may ask for more TP than the job has GPUs.
  const int64_t microBatches =
      dataParallelRanks(job, recipe) > 0 ? std::max<int64_t>(microBatchCount(job, recipe), 1) : 1;
  const double alone =
      static_cast<double>(scheduleOf(recipe).chunksInFlight(recipe.pp / 2, microBatches)) /
      static_cast<double>(microBatches * recipe.vpp);
  const double exposed =
      exposedMicros(job.stack, commMicros, costs.micros() - commMicros) / commMicros;
  for (TimeBreakdown *pass : {&costs.forward, &costs.backward})
    pass->expertCommMicros *= alone + ((1 - alone) * exposed);
}

void waitForHost(const OpPrices &prices, const PassTimes &kernels, PassCosts &costs) {
  const double stall = prices.layer.hasExperts ? prices.job.stack.times.routingStallMicros / 2 : 0;
  const auto wait = [](TimeBreakdown &time, double stallMicros, double enqueueMicros) {
    time.hostMicros = std::max(stallMicros, enqueueMicros - time.totalMicros());
  };
  wait(costs.forward, stall, kernels.forward.hostMicros);
  const double forwards = prices.recipe.recompute == Recompute::Full ? 1 : 0;
  if (prices.job.mode == Mode::Train)
    wait(costs.backward, (1 + forwards) * stall,
         kernels.backward.hostMicros + (forwards * kernels.forward.hostMicros));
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
  const Kernels kernels = kernelsOf(job, recipe);
  return {job,
          recipe,
          layer,
          kernels,
          model.ratesOf(wideKernelsOf(job, recipe)),
          model.ratesOf(kernels),
          model.workOf(layer, recipe),
          tokens};
}

PassTimes LayerCosts::timeKernels(const OpPrices &prices) {
  const LayerSpec &layer = prices.layer;
  PassTimes times = model.timesOf(layerRequest(prices, Overlap::Off));
  const bool isCompiled = !isCostOnly(job.model, layer) && !prices.recipe.lora &&
                          prices.kernels.bytesPerWeight == elementBytes;
  if (!isCompiled) {
    const PerPass gemms = prices.gemms();
    const PerPass rows = prices.rowKernels();
    times.forward.gemmMicros = gemms.forward;
    times.backward.gemmMicros = gemms.backward;
    times.forward.rowMicros = rows.forward;
    times.backward.rowMicros = rows.backward;
  } else {
    for (const LayerOp &op : opsOf(prices.work, OpWork::Kind::Gemm))
      times.backward.gemmMicros -= accumulationSaving(
          job, prices.recipe, static_cast<double>(op.inputWidth * op.outputWidth));
  }
  if (isCompiled && !prices.recipe.isSequenceParallel) {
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

  const double host = layerHostMicros(prices);
  const double collectivesHost = collectivesHostMicros(prices);
  times.forward.hostMicros =
      std::max(times.forward.hostMicros, (host * forwardHostShare) + collectivesHost);
  times.backward.hostMicros =
      std::max(times.backward.hostMicros, (host * (1 - forwardHostShare)) + collectivesHost);
  return times;
}

void LayerCosts::applyOverlap(const OpPrices &prices, int linkRung, PassTimes &times) {
  const Overlap overlap = prices.recipe.overlap;
  const MethodCosts &method = job.stack.costsOf(methodOf(overlap));
  const PassTimes &serial = model.timesOf(layerRequest(prices, Overlap::Off));
  const PassTimes &overlapped = model.timesOf(layerRequest(prices, overlap, linkRung));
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
    const double ownHost = blocksOf(prices.layer) *
                           (method.gatherHostMicros + (hidesSums ? method.scatterHostMicros : 0));
    double &host = (times.*pass).hostMicros;
    host = overlap == Overlap::Tpo ? std::max(host, after.hostMicros)
                                   : host + std::max(0.0, ownHost - collectivesHostMicros(prices));
  }
}

llvm::SmallVector<PassCosts, 1> LayerCosts::overlapLayer(const OpPrices &prices,
                                                         const PassTimes &kernels) {
  const Recipe &recipe = prices.recipe;
  const int rungs = recipe.overlap == Overlap::Tpo ? countLinkRungs(job, recipe.tp) : 1;
  llvm::SmallVector<PassCosts, 1> choices;
  for (int rung = 0; rung < rungs; ++rung) {
    PassTimes times = kernels;
    applyOverlap(prices, rung, times);
    choices.push_back(composeLayer(prices, times, TpTime::Counted));
  }
  return choices;
}

void LayerCosts::addRecompute(const OpPrices &prices, PassCosts &costs,
                              const StepTraffic &forwardTraffic) const {
  const TimeBreakdown &forward = costs.forward;
  TimeBreakdown &backward = costs.backward;
  const bool isFull = prices.recipe.recompute == Recompute::Full;
  const bool isByModule = !isFull && job.stack.selective == SelectivePolicy::Attention;
  if (isFull || (isByModule && prices.recipe.recomputedModules.coreAttention &&
                 prices.layer.mixer == Mixer::Attention)) {
    backward.recomputeMicros += forward.attentionMicros;
    backward.contextCommMicros += forward.contextCommMicros;
    costs.traffic.add(Parallelism::Context, forwardTraffic[Parallelism::Context]);
  }
  if (isByModule) {
    addRecomputedModules(prices, costs);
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

void LayerCosts::addRecomputedModules(const OpPrices &prices, PassCosts &costs) const {
  std::vector<LayerOp> work;
  llvm::copy_if(prices.work, std::back_inserter(work), [&](const LayerOp &op) {
    return isRecomputed(prices.recipe.recomputedModules, op);
  });
  if (work.empty())
    return;
  OpPrices again = prices;
  again.work = work;
  costs.backward.recomputeMicros +=
      again.gemms().forward + again.fp8Casts().forward +
      (job.stack.times.rowTraffic * again.rowKernels().forward) +
      (job.stack.times.routingTraffic * again.rowKernels(/*ofRouting=*/true).forward);
  const TransferCost experts = again.expertExchange();
  costs.backward.expertCommMicros += experts.micros;
  costs.traffic.add(Parallelism::Expert, experts.traffic);

  TransferCost all = prices.tensorCollectives(false);
  all.add(prices.tensorCollectives(true));
  TransferCost tensor = again.tensorCollectives(false);
  tensor.add(again.tensorCollectives(true));
  // They are as exposed as they were the first time.
  if (all.micros > 0)
    costs.backward.tensorCommMicros += costs.forward.tensorCommMicros * tensor.micros / all.micros;
  costs.traffic.add(Parallelism::Tensor, tensor.traffic);
}

PassCosts LayerCosts::ofLayer(const LayerSpec &layer, const Recipe &recipe, int64_t tokens,
                              TpTime tpTime) {
  const OpPrices prices = pricesOf(layer, recipe, tokens);
  PassTimes kernels = timeKernels(prices);
  if (recipe.overlap == Overlap::Off || tpTime == TpTime::Free) {
    if (job.stack.hidesBackwardSums)
      hideSums(job.stack, recipe, kernels.backward);
    return composeLayer(prices, kernels, tpTime);
  }
  const PassCosts serial = composeLayer(prices, kernels, tpTime);
  const auto choices = overlapLayer(prices, kernels);
  PassCosts overlapped = choices.front();
  for (const PassCosts &choice : choices)
    for (const auto pass : {&PassCosts::forward, &PassCosts::backward})
      if ((choice.*pass).totalMicros() < (overlapped.*pass).totalMicros())
        overlapped.*pass = choice.*pass;
  // The other methods overlap whether it pays or not.
  const bool staysSerial = recipe.overlap == Overlap::Tpo && serial.micros() < overlapped.micros();
  return staysSerial ? serial : overlapped;
}

PassCosts LayerCosts::composeLayer(const OpPrices &prices, const PassTimes &kernels,
                                   TpTime tpTime) const {
  const Recipe &recipe = prices.recipe;
  const PerPass attention = prices.attention(lengths);
  const PerPass casts = prices.fp8Casts();
  const PerPass routing = prices.rowKernels(/*ofRouting=*/true);
  const TransferCost tensor = prices.tensorCollectives(false);
  const TransferCost withinExperts = prices.tensorCollectives(true);
  const TransferCost experts = prices.expertExchange();
  const TransferCost context = prices.contextExchange();
  const bool isRing = prices.usesRing();

  PassCosts costs;
  const auto addPass = [&](KernelTimes times, double PerPass::*pass, double contextTimes) {
    times.commMicros += withinExperts.micros;
    TimeBreakdown time = breakDown(times, job.stack.times.rowTraffic, tpTime);
    time.attentionMicros = attention.*pass;
    time.rowMicros += casts.*pass + (job.stack.times.routingTraffic * routing.*pass);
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
    if (recipe.overlapsExperts)
      hideExpertTraffic(job, recipe, costs);
  }
  if (!recipe.usesCudaGraphs)
    waitForHost(prices, kernels, costs);
  return costs;
}

PassCosts LayerCosts::ofEnd(Piece end, const Recipe &recipe, TpTime tpTime) {
  // Inference needs the logits of each sequence's last token only.
  const int64_t tokens = end == Piece::Head && job.mode != Mode::Train
                             ? recipe.microBatch
                             : microBatchTokens(job, recipe);
  const PassTimes &times = model.timesOf({end, wideKernelsOf(job, recipe), tokens});
  // Each copy of the logits that a loss keeps is written and read.
  const double rowTraffic =
      std::max(job.stack.times.rowTraffic, job.stack.memory.logitBytes / elementBytes);
  PassCosts costs{breakDown(times.forward, rowTraffic, tpTime),
                  breakDown(times.backward, rowTraffic, tpTime)};
  // Under LoRA both tables are frozen, so the head has one backward GEMM, and the lookup none.
  if (end == Piece::Head && recipe.lora)
    costs.backward.gemmMicros = costs.forward.gemmMicros;
  else if (end == Piece::Head)
    costs.backward.gemmMicros -= accumulationSaving(
        job, recipe, static_cast<double>(job.model.vocabSize * job.model.hiddenSize) / recipe.tp);
  else if (recipe.lora)
    costs.backward = {};
  const TransferCost hidden =
      tensorGroup(job, recipe.tp)
          .price(network::Op::AllGather, elementBytes * tokens * job.model.hiddenSize);
  costs.traffic.add(Parallelism::Tensor, hidden.traffic, job.mode == Mode::Train ? 2 : 1);
  return costs;
}

PassCosts LayerCosts::ofPredictionInput(const Recipe &recipe) {
  // One GEMM joins the hidden state and the next token's embedding.
  const int64_t hidden = job.model.hiddenSize;
  const double micros = gemmMicros(model.ratesOf(kernelsOf(job, recipe)), plan::DType::BF16,
                                   microBatchTokens(job, recipe),
                                   llvm::divideCeilSigned(hidden, recipe.tp), 2 * hidden);
  return {{.gemmMicros = micros}, {.gemmMicros = (recipe.lora ? 1 : 2) * micros}};
}

LayerTimeline LayerCosts::timeline(const LayerSpec &layer, const Recipe &recipe) {
  const int64_t tokens = microBatchTokens(job, recipe);
  const PassCosts costs = ofLayer(layer, recipe, tokens, TpTime::Counted);
  const OpPrices prices = pricesOf(layer, recipe, tokens);
  CompiledModel::Request request = layerRequest(prices, recipe.overlap);
  if (recipe.overlap == Overlap::Tpo) {
    const auto choices = overlapLayer(prices, timeKernels(prices));
    request.linkRung = static_cast<int>(std::ranges::min_element(choices, {}, &PassCosts::micros) -
                                        choices.begin());
  }
  LayerTimeline timeline{.overlap = recipe.overlap, .isStandIn = isCostOnly(job.model, layer)};
  for (const bool isBackward : {false, true}) {
    if (isBackward && job.mode != Mode::Train)
      break;
    LayerTimeline steps;
    model.trace(request, isBackward, steps);
    appendPass(timeline, steps, isBackward ? costs.backward : costs.forward, isBackward);
  }
  return timeline;
}

} // namespace tpo::advisor
