#include "tpo/Simulator/DirectCost.h"

#include "KernelCost.h"
#include "plan/Operands.h"
#include "plan/fusion/FusedTiles.h"
#include "tpo/Network/Units.h"

#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/Sequence.h"

namespace tpo {
namespace {

using plan::Exchange;

/// What the busiest rank takes from each peer in the collective of `step`, or nothing.
struct Shot {
  Shot(const Cluster &cluster, const plan::Binding &binding, int step) {
    if (step == Exchange::none)
      return;
    const plan::Step &each = binding.variant.steps[step];
    const auto &collective = std::get<plan::Collective>(each.operation);
    const bool isOneShot = collective.kind == plan::CollectiveKind::AllReduce;
    binding.forEachPiece({each.rows.block}, [&](const plan::Piece &piece) {
      rows = isOneShot ? rows + piece.tokens.count : std::max(rows, piece.tokens.count);
    });
    rowBytes = binding.rowBytes(collective.source);
    linkMicros = network::microsToMove(static_cast<double>((binding.plan.tp - 1) * rows * rowBytes),
                                       cluster.peerCopy.gigabytesPerSecond * cluster.linkScale);
  }

  int64_t rows = 0;
  int64_t rowBytes = 0;
  double linkMicros = 0;
};

/// Plays a variant's kernels one after another.
class DirectPricer {
public:
  DirectPricer(const Cluster &cluster, const plan::Binding &binding)
      : cluster(cluster), binding(binding), steps(binding.variant.steps) {}

  void addStep(int step) {
    const StepCost cost = stepCost(cluster, binding, steps[step]);
    timing.hostMicros += cost.hostMicros;
    timing.computeMicros += cost.smMicros;
    timing.transferMicros += cost.linkMicros;
    addSpan(step, 0, cost.deviceMicros);
    timing.deviceMicros += cost.deviceMicros;
  }

  void addKernel(const plan::DirectKernel &kernel) {
    timing.hostMicros +=
        (kernel.stages.empty() ? cluster.host.kernelMicros : 2 * cluster.fused.hostMicros) +
        (static_cast<double>(kernel.exchanges.size()) * cluster.direct.hostMicros);
    // Beside stages, a norm takes no time of its own.
    for (const Exchange &exchange : kernel.exchanges)
      if (exchange.launch != Exchange::none && kernel.stages.empty())
        timing.computeMicros += stepMicros(cluster, binding, steps[exchange.launch]);
    const double micros = isPushed(binding, kernel) ? push(kernel.exchanges.front()) : pull(kernel);
    timing.deviceMicros += micros;
  }

  DirectWindow window;

private:
  void addSpan(int step, double begin, double end) {
    if (begin < end)
      window.spans.push_back(
          {binding.rank, &steps[step], timing.deviceMicros + begin, timing.deviceMicros + end});
  }

  double push(const Exchange &exchange) {
    // Its rows announce themselves, so a second shot adds only their way across the link.
    double micros = 2 * cluster.direct.edgeMicros;
    for (const int step : {exchange.scatter, exchange.gather})
      if (const Shot shot(cluster, binding, step); shot.rows > 0) {
        // Reading and emptying the mailboxes takes about as long as the link.
        micros += cluster.direct.hopMicros + (2 * shot.linkMicros);
        timing.transferMicros += shot.linkMicros;
      }
    addSpan(exchange.first(), 0, micros);
    return micros;
  }

  /// When what steps `first` to `last` read of their block has been written.
  [[nodiscard]] double readyAtOf(int first, int last) const {
    double readyAt = 0;
    for (const plan::Step &step : llvm::ArrayRef(steps).slice(first, last + 1 - first)) {
      const auto need = [&](int buffer) {
        readyAt = std::max(readyAt, writtenAt.lookup({buffer, step.rows.block}));
      };
      if (const auto *collective = std::get_if<plan::Collective>(&step.operation))
        need(collective->source);
      for (const plan::View view : operandsOf(step.operation).reads)
        need(view.buffer);
    }
    return readyAt;
  }

  void noteWrites(int first, int last, double endAt) {
    for (const plan::Step &step : llvm::ArrayRef(steps).slice(first, last + 1 - first)) {
      if (const auto *collective = std::get_if<plan::Collective>(&step.operation))
        writtenAt[{collective->destination, step.rows.block}] = endAt;
      for (const plan::View view : operandsOf(step.operation).writes)
        writtenAt[{view.buffer, step.rows.block}] = endAt;
    }
  }

  /// They take a share of the SMs, the memory and the power from the stages, as a row kernel does.
  void chargeForExchanges(const plan::DirectKernel &kernel,
                          std::span<StepCost::Stage> costs) const {
    double bytes = 0;
    for (const Exchange &exchange : kernel.exchanges) {
      const Shot scatter(cluster, binding, exchange.scatter);
      const Shot gather(cluster, binding, exchange.gather);
      // Gathered rows are read and then written.
      bytes += static_cast<double>(binding.plan.tp * ((scatter.rows * scatter.rowBytes) +
                                                      (2 * gather.rows * gather.rowBytes)));
    }
    double pairMicros = 0;
    for (const StepCost::Stage &cost : costs)
      pairMicros +=
          static_cast<double>(cost.tiles) * cost.tileMicros / static_cast<double>(cost.pairs);
    const double lostMicros =
        memoryMicros(cluster, bytes) * cluster.fused.rowKernelLoss / cluster.fused.rowKernelSpeed;
    for (StepCost::Stage &cost : costs)
      cost.tileMicros *= 1 + (lostMicros / pairMicros);
  }

  double pull(const plan::DirectKernel &kernel) {
    DirectPool pool(cluster);
    llvm::SmallVector<StepCost::Stage, plan::maxMultiGemmStages> costs;
    for (const plan::DirectKernel::Stage stage : kernel.stages) {
      const StepCost::Stage &cost = costs.emplace_back(directStageOf(cluster, binding, stage));
      timing.computeMicros +=
          static_cast<double>(cost.tiles) * cost.tileMicros / static_cast<double>(pool.pairs);
    }

    chargeForExchanges(kernel, costs);

    writtenAt.clear();
    // A trace shows one stage, and one exchange, at a time.
    std::array<double, 2> endAt{};
    const auto play = [&](int first, int last, const auto &cost, double &earlierEndAt) {
      const double readyAt = readyAtOf(first, last);
      const double at = pool.run(cost, readyAt);
      noteWrites(first, last, at);
      addSpan(first, std::max(readyAt, earlierEndAt), at);
      earlierEndAt = std::max(earlierEndAt, at);
    };
    size_t stage = 0;
    const auto playStagesBefore = [&](int64_t step) {
      for (; stage < costs.size() && kernel.stages[stage].gemm < step; ++stage) {
        const plan::DirectKernel::Stage each = kernel.stages[stage];
        play(each.gemm, std::max(each.gemm, each.activation), costs[stage], endAt[0]);
      }
    };
    for (const Exchange &exchange : kernel.exchanges) {
      playStagesBefore(exchange.first());
      const ExchangeCost cost = exchangeCost(cluster, binding, exchange);
      timing.transferMicros +=
          cost.linkMicros - cluster.direct.hopMicros - cluster.direct.edgeMicros;
      play(exchange.first(), exchange.last(), cost, endAt[1]);
    }
    playStagesBefore(kernel.steps.end());
    // The kernel ends once the peers have taken its rows.
    const bool gathers = kernel.exchanges.back().gather != Exchange::none;
    return cluster.direct.launchMicros +
           std::max(endAt[0], endAt[1] + (gathers ? cluster.direct.hopMicros : 0));
  }

  const Cluster &cluster;
  const plan::Binding &binding;
  const std::vector<plan::Step> &steps;
  Timing &timing = window.timing;
  /// By buffer and block, from the start of the kernel.
  llvm::SmallDenseMap<std::pair<int, int>, double, 128> writtenAt;
};

} // namespace

plan::DirectSupport directSupportOf(const Cluster &cluster, int tp) {
  if (!cluster.direct.isAvailable || !cluster.peerCopy.isAvailable ||
      tp > std::min<int64_t>(cluster.topology.gpusPerNode, plan::maxDirectRanks))
    return plan::DirectSupport::None;
  return cluster.fused.isAvailable ? plan::DirectSupport::Persistent
                                   : plan::DirectSupport::Exchanges;
}

StepCost::Stage directStageOf(const Cluster &cluster, const plan::Binding &binding,
                              const plan::DirectKernel::Stage &stage) {
  const plan::Step &step = binding.variant.steps[stage.gemm];
  const int64_t pairs = pairsOfMultiGemm(cluster, plan::leastSpareSms);
  StageShape shape = shapeOfStage(cluster, binding, step);
  shape.isTail = stage.isTail;
  StepCost::Stage cost = stageOf(cluster, binding.plan.dtype, shape, pairs);
  if (gemmOf(step.operation).transposesWeight && stage.activation != plan::FusedGroup::noActivation)
    cost.tileMicros += cluster.direct.gradientMicros / plan::wideStageTile *
                       plan::tilesOfStage(shape.rows, shape.columns, pairs).width;
  return cost;
}

ExchangeCost exchangeCost(const Cluster &cluster, const plan::Binding &binding,
                          const Exchange &exchange) {
  constexpr int64_t packetBytes = 16;
  const DirectCosts &direct = cluster.direct;
  const double flagMicros = direct.hopMicros + direct.edgeMicros;
  const Shot scatter(cluster, binding, exchange.scatter);
  const Shot gather(cluster, binding, exchange.gather);

  // A thread block takes its rows in turn, and each in rounds of loads.
  double reduceMicros = 0;
  if (exchange.launch != Exchange::none) {
    const plan::Step &step = binding.variant.steps[exchange.launch];
    const int64_t rounds = ceilDiv(scatter.rowBytes, plan::packetsInFlight(binding.plan.tp) *
                                                         plan::exchangeThreads * packetBytes);
    // A gradient goes over its row three times.
    const double rowMicros =
        direct.rowMicros * (operandsOf(step.operation).contributions.empty() ? 1 : 3);
    const int64_t turns = ceilDiv(std::max(scatter.rows, gather.rows), plan::maxReduceItems);
    reduceMicros = std::max(scatter.linkMicros + direct.hopMicros + rowMicros,
                            static_cast<double>(turns) *
                                ((static_cast<double>(rounds) * direct.hopMicros) + rowMicros));
  }
  return {.leadMicros = flagMicros,
          .linkMicros = scatter.linkMicros + gather.linkMicros + flagMicros,
          .tailMicros = reduceMicros - scatter.linkMicros + direct.edgeMicros +
                        (gather.rows > 0 ? direct.hopMicros : 0)};
}

std::optional<DirectWindow> priceDirect(const Cluster &cluster, const plan::Binding &binding) {
  const std::vector<plan::DirectKernel> kernels = directKernelsOf(
      binding.plan, binding.function, binding.variant, directSupportOf(cluster, binding.plan.tp));
  if (kernels.empty())
    return std::nullopt;
  DirectPricer pricer(cluster, binding);
  auto next = kernels.begin();
  for (int step = 0; step < std::ssize(binding.variant.steps);)
    if (next != kernels.end() && next->steps.begin == step) {
      pricer.addKernel(*next);
      step = static_cast<int>(next++->steps.end());
    } else {
      pricer.addStep(step++);
    }
  return std::move(pricer.window);
}

} // namespace tpo
