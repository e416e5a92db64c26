#include "AttentionCost.h"

#include "KernelCost.h"
#include "kernels/attention/Attention.h"
#include "plan/flow/Flow.h"
#include "support/Arithmetic.h"

#include "llvm/Support/MathExtras.h"

namespace tpo {
namespace {

/// One thread block of cuDNN's takes this many queries of one head, or in a gradient keys.
constexpr int64_t attentionTileRows = 128;

/// How many pairs of a query and a key that it sees the first `queries` of a sequence have.
double pairsUpTo(int64_t queries, int64_t window) {
  const auto reach = static_cast<double>(window == 0 ? queries : std::min(window, queries));
  return (reach * static_cast<double>(queries)) - (reach * (reach - 1) / 2);
}

/// One launch of cuDNN's.
class AttentionLoad {
public:
  explicit AttentionLoad(const plan::Work &work) : work(work) {}

  /// `queries` count from the start of their sequence. Without the causal mask they are all of it.
  void add(plan::Range queries, double copies = 1) {
    double own = pairsUpTo(queries.end(), work.window) - pairsUpTo(queries.begin, work.window);
    if (!work.isCausal)
      own = (2 * own) - static_cast<double>(queries.count);
    pairs += copies * own;
    rows += copies * static_cast<double>(queries.count);
    tiles += copies * static_cast<double>(ceilDiv(queries.count, attentionTileRows));
    const int64_t reach = work.products > 2 ? queries.count : queries.end();
    longest = std::max(longest, work.window == 0 ? reach : std::min(reach, work.window));
  }

  /// Long sequences run at the profile's efficiency. Short ones pay for each thread block's start,
  /// and for the longest block, which has one SM and may be the last to get it.
  [[nodiscard]] double micros(const Cluster &cluster, plan::DType dtype, int64_t headDim) const {
    const AttentionCosts &costs = cluster.attention;
    const double flops = 2.0 * work.products * pairs * static_cast<double>(work.inputColumns);
    return costs.launchMicros + std::max({mathMicros(cluster, flops, costs.efficiency),
                                          headDim > 0 ? microsByBlocks(cluster, flops, headDim) : 0,
                                          memoryMicros(cluster, bytes(dtype))});
  }

  [[nodiscard]] double bytes(plan::DType dtype) const {
    return rows * static_cast<double>(work.outputColumns * plan::byteSize(dtype));
  }

private:
  [[nodiscard]] double microsByBlocks(const Cluster &cluster, double flops, int64_t headDim) const {
    const auto sms = static_cast<double>(cluster.multiprocessors);
    const double longestFlops =
        2.0 * work.products *
        static_cast<double>(longest * std::min(longest, attentionTileRows) * headDim);
    const double blocks =
        tiles * static_cast<double>(work.inputColumns) / static_cast<double>(headDim);
    return mathMicros(cluster, flops + (sms * longestFlops), 1) +
           (cluster.attention.tileMicros * work.products / 2 * (1 + (blocks / sms)));
  }

  const plan::Work &work;
  double pairs = 0;
  double rows = 0;
  /// Of one head.
  double tiles = 0;
  int64_t longest = 0;
};

/// Calls `visit(queries, copies)` for the sequences that have queries among `rows`. The queries
/// count from their sequence's start.
void forEachSequenceOf(const Cluster &cluster, const plan::Window &window, plan::Range rows,
                       const auto &visit) {
  const std::span<const int32_t> starts = window.sequenceStarts;
  for (size_t index = 0; index + 1 < starts.size(); ++index)
    if (const plan::Range queries =
            plan::intersect(rows, {starts[index], starts[index + 1] - starts[index]});
        queries.count > 0)
      visit(plan::Range{queries.begin - starts[index], queries.count}, 1.0);
  if (!starts.empty())
    return;
  // A sequence may begin anywhere in a batch that holds several.
  const int64_t length = std::min(window.tokens.count, cluster.attention.sequenceTokens);
  if (length == window.tokens.count)
    visit(rows, 1.0);
  else
    visit(plan::Range{0, length}, static_cast<double>(rows.count) / static_cast<double>(length));
}

/// For a kernel that makes `products` matrix products as large as Q * K^T.
double productsMicros(const Cluster &cluster, plan::DType dtype, const AttentionWork &shape,
                      int products) {
  if (shape.tokens == 0)
    return 0;
  plan::Work work;
  work.inputColumns = shape.queryColumns;
  work.outputColumns = shape.movedColumns;
  work.products = products;
  work.window = shape.window;
  work.isCausal = shape.isCausal;
  const int64_t length = std::min(shape.tokens, shape.sequenceTokens);
  AttentionLoad load(work);
  load.add({0, length}, static_cast<double>(shape.tokens) / static_cast<double>(length));
  return load.micros(cluster, dtype, shape.headDim);
}

} // namespace

double attentionMicros(const Cluster &cluster, plan::DType dtype, const AttentionWork &work) {
  // Q * K^T and P * V.
  return productsMicros(cluster, dtype, work, 2);
}

double attentionGradMicros(const Cluster &cluster, plan::DType dtype, const AttentionWork &work) {
  // Q * K^T again, and the gradients of V, P, Q and K. Each tensor moves with its gradient.
  AttentionWork backward = work;
  backward.movedColumns *= 2;
  return productsMicros(cluster, dtype, backward, 5);
}

StepCost attentionCost(const Cluster &cluster, const plan::Binding &binding,
                       const plan::Step &step) {
  const auto &launch = std::get<plan::Launch>(step.operation);
  const plan::Work work = launch.kernel->workOf(binding, launch);
  const plan::DType dtype = binding.plan.dtype;
  const int64_t headDim = launch[kernels::attention.headDim];
  const plan::Range rows{binding.piece(std::max(step.rows.block, 0), 0).tokens.begin,
                         binding.rowCount(step.rows)};
  StepCost cost;
  const auto addKernels = [&](double count, double bytes) {
    cost.deviceMicros += count * rowKernelMicros(cluster, bytes / count);
    cost.hostMicros += count * cluster.host.kernelMicros;
  };

  // Only Hopper, which alone has the fused kernel, packs a deterministic gradient.
  const bool isRefused =
      binding.plan.isDeterministic && !cluster.fused.isAvailable && work.products > 2;
  if (cluster.attention.isPacked && !isRefused) {
    AttentionLoad load(work);
    forEachSequenceOf(cluster, binding.window, rows,
                      [&](plan::Range queries, double copies) { load.add(queries, copies); });
    cost = {.deviceMicros = load.micros(cluster, dtype, headDim),
            .hostMicros = cluster.host.attentionMicros};
  } else {
    // Each operand is cleared, and copied in or out.
    const auto moves =
        static_cast<double>(1 + std::ranges::count_if(launch.operands, &plan::View::isPresent));
    forEachSequenceOf(cluster, binding.window, rows, [&](plan::Range queries, double copies) {
      const int64_t earlier =
          work.window == 0 ? queries.begin : std::min(queries.begin, work.window - 1);
      const auto padded = static_cast<int64_t>(llvm::PowerOf2Ceil(earlier + queries.count));
      AttentionLoad load(work);
      load.add({0, std::max(std::min(padded, binding.plan.maxTokens),
                            kernels::AttentionBucket::shortestLength)});
      cost.deviceMicros += copies * load.micros(cluster, dtype, headDim);
      cost.hostMicros += copies * cluster.host.attentionMicros;
      addKernels(copies * moves, copies * 3 * load.bytes(dtype));
    });
  }
  // The gradients of a block's keys and values pass through a kernel that adds the later blocks'.
  if (launch.kernel->traits.takesLastBlockFirst)
    addKernels(1, static_cast<double>(4 * rows.count * plan::byteSize(dtype) *
                                      binding.columnsOf(launch[kernels::attention.key]).count));
  cost.smMicros = cost.deviceMicros;
  return cost;
}

} // namespace tpo
