#include "plan/fusion/Direct.h"

#include "plan/Operands.h"
#include "plan/fusion/Adapter.h"
#include "plan/fusion/FusedTiles.h"

#include <tuple>

namespace tpo::plan {
namespace {

/// A variant's buffers, on the ranks that stand for all: ranks differ only in whether they take a
/// remainder, as the first do.
class DirectWidths {
public:
  DirectWidths(const Plan &plan, const Function &function, const Variant &variant)
      : first(plan, function, variant, noRows, 0),
        last(plan, function, variant, noRows, plan.tp - 1) {}

  [[nodiscard]] bool areWholePackets(View view) const {
    return first.plan.elementOf(first.shapeOf(view.buffer)) == first.plan.dtype &&
           !findOddWidth(first, Gemm{.input = view, .output = view}) &&
           !findOddWidth(last, Gemm{.input = view, .output = view});
  }
  [[nodiscard]] bool hasWholeParts(const Adapter &adapter) const {
    const int tp = first.plan.tp;
    const auto isWhole = [&](WeightIndex up) {
      const WeightShape &shape = first.function.weights[up];
      return std::ranges::all_of(std::array{0, tp - 1}, [&](int rank) {
        return shape.rowsOn(rank, tp) % fusedColumnGrain == 0 &&
               shape.columns.on(rank, tp).count % fusedColumnGrain == 0;
      });
    };
    return areWholePackets(adapter.low) &&
           std::ranges::all_of(std::span(adapter.ups).first(adapter.partCount), isWhole);
  }
  [[nodiscard]] bool liesIn(int buffer, Arena arena) const {
    return !first.isArgument(buffer) && first.localBuffer(buffer).arena == arena;
  }

  static inline const Window noRows;
  const Binding first;
  const Binding last;
};

/// Null unless step `index` is a direct collective that gathers, or one that does not.
const Collective *directAt(const Variant &variant, int index, bool gathers) {
  if (index >= std::ssize(variant.steps) || !isDirectCollective(variant.steps[index].operation))
    return nullptr;
  const auto &collective = std::get<Collective>(variant.steps[index].operation);
  return (collective.kind == CollectiveKind::AllGather) == gathers ? &collective : nullptr;
}

/// `scatter` may be null.
bool canJoin(const DirectWidths &widths, const Step &step, const Collective *scatter) {
  if (!traitsOf(step.operation).joinsExchange || step.rows.block == Rows::allBlocks)
    return false;
  const Operands operands = operandsOf(step.operation);
  const auto fits = [&](View view) {
    return widths.areWholePackets(view) &&
           widths.first.columnsOf(view).count <= maxExchangedColumns;
  };
  if (operands.rowCount.isPresent() || !std::ranges::all_of(operands.reads, fits) ||
      !std::ranges::all_of(operands.writes, fits))
    return false;
  if (scatter == nullptr)
    return !operands.inbox && step.rows.shard == 0;
  const int shard = scatter->kind == CollectiveKind::AllReduce ? Rows::allShards : 0;
  return operands.inbox == scatter->destination && step.rows.shard == shard &&
         operands.reads.front() == View{scatter->source} &&
         widths.liesIn(scatter->source, Arena::Shared);
}

std::optional<Exchange> exchangeAt(const DirectWidths &widths, int index) {
  const Variant &variant = widths.first.variant;
  const int block = variant.steps[index].rows.block;
  const auto gatherAt = [&](int step) {
    const Collective *gather = directAt(variant, step, /*gathers=*/true);
    return gather != nullptr && variant.steps[step].rows.block == block &&
                   widths.areWholePackets({gather->source})
               ? gather
               : nullptr;
  };
  if (gatherAt(index) != nullptr)
    return Exchange{.gather = index};

  const Collective *scatter = directAt(variant, index, /*gathers=*/false);
  Exchange exchange = scatter != nullptr ? Exchange{index, index + 1} : Exchange{.launch = index};
  if (exchange.launch == std::ssize(variant.steps))
    return std::nullopt;
  const Step &launch = variant.steps[exchange.launch];
  if (launch.rows.block != block || !canJoin(widths, launch, scatter))
    return std::nullopt;
  if (const Collective *gather = gatherAt(exchange.launch + 1);
      gather != nullptr && launch.rows.shard == 0 &&
      std::ranges::count(operandsOf(launch.operation).writes, View{gather->source}) > 0)
    exchange.gather = exchange.launch + 1;
  if (scatter == nullptr && exchange.gather == Exchange::none)
    return std::nullopt;
  return exchange;
}

/// Collects steps for as long as one kernel can take them.
class KernelBuilder {
public:
  explicit KernelBuilder(const Variant &variant) : variant(variant) {}

  void add(const Exchange &exchange) {
    if (open.exchanges.size() == maxExchanges)
      close();
    open.exchanges.push_back(exchange);
    extend(exchange.first(), exchange.last());
  }

  void add(DirectKernel::Stage stage) {
    const bool activates = stage.activation != FusedGroup::noActivation;
    const Operation &gemm = variant.steps[stage.gemm].operation;
    const std::optional<Adapter> adapter = adapterOf(gemm);
    const int newMaps = 5 + (adapter ? 3 + adapter->partCount : 0);
    const int newStages = adapter ? 2 : 1;
    const Product product{gemmOf(gemm), adapter,
                          activates ? variant.steps[stage.activation].operation : Operation()};
    const auto isNew = [&] { return std::ranges::count(products, product) == 0; };
    if (open.stages.size() == maxMultiGemmStages || stages + newStages > maxKernelStages ||
        (isNew() && (products.size() == maxMultiGemmProducts || maps + newMaps > maxKernelMaps)))
      close();
    maps += isNew() ? newMaps : 0;
    stages += newStages;
    stage.product = static_cast<int>(std::ranges::find(products, product) - products.begin());
    if (isNew())
      products.push_back(product);
    open.stages.push_back(stage);
    extend(stage.gemm, std::max(stage.gemm, stage.activation));
  }

  void close() {
    if (!open.exchanges.empty() && !open.stages.empty()) {
      DirectKernel::Stage &last = open.stages.back();
      last.isTail = last.gemm + 1 == open.steps.end() &&
                    variant.steps[last.gemm].rows.block ==
                        variant.steps[open.exchanges.back().first()].rows.block;
    }
    if (!open.exchanges.empty())
      kernels.push_back(open);
    open = {};
    products.clear();
    maps = stages = 0;
  }

  std::vector<DirectKernel> kernels;

private:
  using Product = std::tuple<Gemm, std::optional<Adapter>, Operation>;

  void extend(int first, int last) {
    if (open.steps.count == 0)
      open.steps.begin = first;
    open.steps.count = last + 1 - open.steps.begin;
  }

  const Variant &variant;
  DirectKernel open;
  std::vector<Product> products;
  /// See `maxKernelMaps`.
  int maps = 0;
  int stages = 0;
};

} // namespace

bool isDirectCollective(const Operation &operation) {
  const auto *collective = std::get_if<Collective>(&operation);
  return collective != nullptr && collective->isDirect;
}

bool isDirect(const Plan &plan, const Variant &variant) {
  const auto needsLanes = [](const Operation &operation) {
    const auto *launch = std::get_if<Launch>(&operation);
    return isAnyOf<Send, Signal, Wait>(operation) || (launch != nullptr && launch->joinsPrevious);
  };
  return plan.tp > 1 && plan.tp <= maxDirectRanks &&
         std::ranges::any_of(variant.steps, isDirectCollective, &Step::operation) &&
         std::ranges::none_of(variant.steps, needsLanes, &Step::operation);
}

std::vector<Exchange> exchangesOf(const Plan &plan, const Function &function,
                                  const Variant &variant) {
  std::vector<Exchange> exchanges;
  if (!isDirect(plan, variant))
    return exchanges;
  const DirectWidths widths(plan, function, variant);
  for (int index = 0; index < std::ssize(variant.steps); ++index)
    if (std::optional<Exchange> exchange = exchangeAt(widths, index)) {
      if (const int next = exchange->gather + 1;
          exchange->gather != Exchange::none && next < std::ssize(variant.steps) &&
          canKeepGathered(plan, function, variant, exchange->gather, next))
        exchange->copy = next;
      index = exchanges.emplace_back(*exchange).last();
    }
  return exchanges;
}

bool canKeepGathered(const Plan &plan, const Function &function, const Variant &variant, int gather,
                     int copy) {
  const Step &step = variant.steps[copy];
  if (!isCopy(step.operation) || step.rows != Rows{variant.steps[gather].rows.block})
    return false;
  const DirectWidths widths(plan, function, variant);
  const Operands operands = operandsOf(step.operation);
  const View output = operands.writes.front();
  const int buffer = std::get<Collective>(variant.steps[gather].operation).destination;
  return operands.reads.front() == View{buffer} && output.part == View::allParts &&
         widths.first.isArgument(output.buffer) &&
         widths.first.shapeOf(output.buffer) == widths.first.shapeOf(buffer);
}

bool canBeStage(const Plan &plan, const Function &function, const Variant &variant, int gemm) {
  const Step &step = variant.steps[gemm];
  const std::optional<Adapter> adapter = adapterOf(step.operation);
  if ((!isGemm(step.operation) && !adapter) || variant.blocks.size() == 1 ||
      step.rows.block == Rows::allBlocks || step.rows.shard != Rows::allShards ||
      std::get<Launch>(step.operation).rowCount.isPresent())
    return false;
  const DirectWidths widths(plan, function, variant);
  const Gemm operands = gemmOf(step.operation);
  return widths.areWholePackets(operands.input) && widths.areWholePackets(operands.output) &&
         (!adapter || widths.hasWholeParts(*adapter));
}

bool canBeEpilogue(const Plan &plan, const Function &function, const Variant &variant, int gemm,
                   int activation) {
  const DirectWidths widths(plan, function, variant);
  const Step &step = variant.steps[activation];
  const Gemm operands = gemmOf(variant.steps[gemm].operation);
  const int result = operands.output.buffer;
  const std::optional<GatedGradient> gradient = gatedGradientOf(step.operation);
  const bool fits = operands.transposesWeight
                        ? gradient && gradient->outputGrad == View{result} &&
                              operands.output == View{result} && gradient->gate.buffer != result &&
                              gradient->multiplier.buffer != result &&
                              !widths.first.isArgument(result)
                        : fitsEpilogue(step.operation, operands, widths.first.shapeOf(result));
  if (!fits || step.rows != variant.steps[gemm].rows)
    return false;
  const Operands touched = operandsOf(step.operation);
  // Its outputs are written while the GEMM still reads.
  const auto mayOverlap = [&](View input, View output) {
    const auto bothLieIn = [&](Arena arena) {
      return widths.liesIn(input.buffer, arena) && widths.liesIn(output.buffer, arena);
    };
    return output.buffer == input.buffer || bothLieIn(Arena::Scratch) || bothLieIn(Arena::Shared);
  };
  const std::optional<Adapter> adapter = adapterOf(variant.steps[gemm].operation);
  const auto mayOverwriteInput = [&](View output) {
    return mayOverlap(operands.input, output) || (adapter && mayOverlap(adapter->low, output));
  };
  const auto isWhole = [&](View view) { return widths.areWholePackets(view); };
  if (std::ranges::any_of(touched.writes, mayOverwriteInput) ||
      !std::ranges::all_of(touched.writes, isWhole) || !std::ranges::all_of(touched.reads, isWhole))
    return false;
  // The GEMM's result is stored only if it is an argument, and then at no set time.
  const auto readsResult = [&](const Step &other) {
    const auto *collective = std::get_if<Collective>(&other.operation);
    if (collective != nullptr)
      return collective->source == result;
    return other.operation != step.operation &&
           std::ranges::count(operandsOf(other.operation).reads, result, &View::buffer) > 0;
  };
  return std::ranges::none_of(variant.steps, readsResult);
}

std::vector<DirectKernel> directKernelsOf(const Plan &plan, const Function &function,
                                          const Variant &variant, DirectSupport support) {
  if (support == DirectSupport::None)
    return {};
  const std::vector<Exchange> exchanges = exchangesOf(plan, function, variant);
  const auto count = static_cast<int>(exchanges.empty() ? 0 : variant.steps.size());
  auto next = exchanges.begin();
  KernelBuilder builder(variant);
  for (int index = 0; index < count; ++index)
    if (next != exchanges.end() && next->first() == index) {
      builder.add(*next);
      index = next++->last();
    } else if (support != DirectSupport::Persistent ||
               !canBeStage(plan, function, variant, index)) {
      builder.close();
    } else if (index + 1 < count && canBeEpilogue(plan, function, variant, index, index + 1)) {
      builder.add(DirectKernel::Stage{index, index + 1});
      ++index;
    } else {
      builder.add(DirectKernel::Stage{index});
    }
  builder.close();
  return std::move(builder.kernels);
}

// Each rank must hear from all others, however indirectly, before it uses a mailbox again.
bool isPushed(const Binding &binding, const DirectKernel &kernel) {
  const Exchange &exchange = kernel.exchanges.front();
  if (!kernel.stages.empty() || kernel.exchanges.size() > 1 || exchange.scatter == Exchange::none ||
      exchange.copy != Exchange::none)
    return false;
  const Step &step = binding.variant.steps[exchange.launch];
  const auto &launch = std::get<Launch>(step.operation);
  const auto hasGradient = [](const OperandSpec &spec) { return spec.gradientFrom.index >= 0; };
  return (exchange.gather != Exchange::none || step.rows.shard == Rows::allShards) &&
         std::ranges::none_of(launch.kernel->operands, hasGradient) &&
         binding.rowCount({step.rows.block}) <= maxPushedRows &&
         binding.columnsOf(launch.operands.front()).count <= maxPushedColumns;
}

} // namespace tpo::plan
