#include "Direct.h"

#include "Scheduling/Lanes/Merging.h"
#include "Scheduling/Lanes/OrderSearch.h"
#include "kernels/gemm/Gemm.h"
#include "plan/Operands.h"
#include "plan/fusion/FusedTiles.h"
#include "tpo/Simulator/DirectCost.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/Sequence.h"

namespace tpo {
namespace {

/// Steps that are listed together: an exchange, a GEMM with its epilogue, or any other one.
struct DirectTask {
  enum class Kind : uint8_t { Other, Stage, Exchange };

  Kind kind = Kind::Other;
  llvm::SmallVector<int, 4> steps;
  plan::Exchange exchange;
  llvm::SmallVector<int, 4> predecessors;
  /// Odd levels are kernels of stages and exchanges, and even ones what runs between those.
  int level = 0;
  bool feedsExchange = false;
};

/// Tasks in an order in which they can run.
class DirectTasks {
public:
  DirectTasks(const CostModel &model, const plan::Variant &variant)
      : taskOf(variant.steps.size(), unassigned), model(model), variant(variant),
        successors(variant.steps.size()) {
    for (auto [index, step] : llvm::enumerate(variant.steps))
      for (const int earlier : step.after)
        successors[earlier].push_back(static_cast<int>(index));
    for (int step = 0; step < std::ssize(variant.steps); ++step)
      if (taskOf[step] == unassigned)
        add(taskFrom(step));
    connect();
  }

  [[nodiscard]] bool isBesideExchange(int step) const {
    const int level = tasks[taskOf[step]].level;
    return llvm::any_of(tasks, [&](const DirectTask &task) {
      return task.level == level && task.kind == DirectTask::Kind::Exchange;
    });
  }

  std::vector<DirectTask> tasks;
  std::vector<int> taskOf;

private:
  static constexpr int unassigned = -1;

  [[nodiscard]] const plan::Collective *directAt(int step) const {
    const plan::Operation &operation = variant.steps[step].operation;
    return isDirectCollective(operation) ? &std::get<plan::Collective>(operation) : nullptr;
  }

  [[nodiscard]] int findSuccessor(int step, llvm::function_ref<bool(int)> matches) const {
    const auto *found = llvm::find_if(successors[step], [&](int next) {
      return taskOf[next] == unassigned &&
             variant.steps[next].rows.block == variant.steps[step].rows.block && matches(next);
    });
    return found == successors[step].end() ? plan::Exchange::none : *found;
  }

  [[nodiscard]] plan::Exchange exchangeFrom(int step) const {
    const auto joins = [&](int any) {
      return traitsOf(variant.steps[any].operation).joinsExchange;
    };
    const auto gathers = [&](int any) {
      return directAt(any) != nullptr && directAt(any)->kind == plan::CollectiveKind::AllGather;
    };
    const auto withCopy = [&](plan::Exchange exchange) {
      if (exchange.gather != plan::Exchange::none)
        exchange.copy = findSuccessor(exchange.gather, [&](int any) {
          return canKeepGathered(model.plan, model.function, variant, exchange.gather, any);
        });
      return exchange;
    };
    if (gathers(step))
      return withCopy({.gather = step});
    plan::Exchange exchange{.launch = joins(step) ? step : plan::Exchange::none};
    if (directAt(step) != nullptr)
      exchange = {step, findSuccessor(step, joins)};
    if (exchange.launch == plan::Exchange::none)
      return {};
    exchange.gather = findSuccessor(exchange.launch, gathers);
    return exchange.first() == exchange.last() ? plan::Exchange() : withCopy(exchange);
  }

  [[nodiscard]] bool isWeightGrad(int step) const {
    return launchOf(kernels::weightGrad, variant.steps[step].operation) != nullptr;
  }

  /// Such as an adapter's first half, computed again. It would take a product of the kernel's few.
  [[nodiscard]] bool onlyFeedsGradients(int step) const {
    return isGemm(variant.steps[step].operation) && !successors[step].empty() &&
           llvm::all_of(successors[step], [&](int next) { return isWeightGrad(next); });
  }

  [[nodiscard]] DirectTask taskFrom(int step) const {
    DirectTask task{.steps = {step}, .exchange = exchangeFrom(step)};
    if (const plan::Exchange &exchange = task.exchange; exchange.last() != plan::Exchange::none) {
      task.kind = DirectTask::Kind::Exchange;
      task.steps = {exchange.scatter, exchange.launch, exchange.gather, exchange.copy};
      llvm::erase(task.steps, plan::Exchange::none);
    } else if (canBeStage(model.plan, model.function, variant, step) && !onlyFeedsGradients(step)) {
      task.kind = DirectTask::Kind::Stage;
      // An adapter's first half has readers of its own.
      const auto others = llvm::filter_to_vector(successors[step], [&](int next) {
        return isGemm(variant.steps[step].operation) || !isWeightGrad(next);
      });
      if (others.size() == 1 &&
          canBeEpilogue(model.plan, model.function, variant, step, others.front()))
        task.steps.push_back(others.front());
    }
    return task;
  }

  void add(DirectTask task) {
    for (const int step : task.steps)
      taskOf[step] = static_cast<int>(tasks.size());
    tasks.push_back(std::move(task));
  }

  void connect() {
    for (auto [index, task] : llvm::enumerate(tasks))
      for (const int step : task.steps)
        for (const int earlier : variant.steps[step].after)
          if (std::cmp_not_equal(taskOf[earlier], index))
            task.predecessors.push_back(taskOf[earlier]);
    // A task's later steps may follow a task that begins after it.
    for (bool hasChanged = true; std::exchange(hasChanged, false);)
      for (DirectTask &task : tasks) {
        int level = 0;
        for (const int earlier : task.predecessors) {
          level = std::max(level, tasks[earlier].level);
          hasChanged |= (task.feedsExchange || task.kind == DirectTask::Kind::Exchange) &&
                        !std::exchange(tasks[earlier].feedsExchange, true);
        }
        level += (level % 2 == 1) == (task.kind != DirectTask::Kind::Other) ? 0 : 1;
        hasChanged |= std::exchange(task.level, level) != level;
      }
  }

  const CostModel &model;
  const plan::Variant &variant;
  std::vector<llvm::SmallVector<int, 4>> successors;
};

/// Which stage goes next, of those that could start.
struct StagePolicy {
  /// The earliest block, so that blocks reach the link evenly spaced; or else the earliest GEMM.
  bool finishesBlocks = true;
  /// The SMs wait this share of a tile's time for a stage that should go first.
  double patience = 0;
};

/// Lists the tasks level by level, on one rank whose peers keep pace with it.
class DirectOrder {
public:
  DirectOrder(const CostModel &model, const plan::Variant &variant,
              llvm::ArrayRef<DirectTask> tasks)
      : cluster(model.cluster), variant(variant), tasks(tasks), stages(tasks.size()),
        exchanges(tasks.size()) {
    const plan::Window window = model.evenWindow(variant.maxTokens);
    const plan::Binding binding(model.plan, model.function, variant, window, 0);
    for (auto [task, stage, exchange] : llvm::zip_equal(tasks, stages, exchanges))
      if (task.kind == DirectTask::Kind::Stage)
        stage = directStageOf(cluster, binding,
                              {task.steps.front(), task.steps.size() > 1
                                                       ? task.steps.back()
                                                       : plan::FusedGroup::noActivation});
      else if (task.kind == DirectTask::Kind::Exchange)
        exchange = exchangeCost(cluster, binding, task.exchange);
  }

  std::vector<int> list(StagePolicy policy) {
    std::vector<int> order;
    endAt.assign(tasks.size(), unlisted);
    for (int level = 0; order.size() < variant.steps.size(); ++level) {
      DirectPool pool(cluster);
      for (int next = 0; (next = pick(level, pool, policy)) >= 0;) {
        const double readyAt = readyAtOf(next);
        endAt[next] = 0;
        if (tasks[next].kind != DirectTask::Kind::Other)
          endAt[next] = tasks[next].kind == DirectTask::Kind::Stage
                            ? pool.run(stages[next], readyAt)
                            : pool.run(exchanges[next], readyAt);
        llvm::append_range(order, tasks[next].steps);
      }
    }
    return order;
  }

private:
  static constexpr double unlisted = -1;

  [[nodiscard]] double readyAtOf(int index) const {
    double readyAt = 0;
    for (const int earlier : tasks[index].predecessors)
      if (tasks[earlier].level == tasks[index].level)
        readyAt = std::max(readyAt, endAt[earlier]);
    return readyAt;
  }

  /// Returns -1 at the end of the level.
  [[nodiscard]] int pick(int level, const DirectPool &pool, StagePolicy policy) const {
    llvm::SmallVector<int, plan::maxMultiGemmStages> ready;
    for (auto [index, task] : llvm::enumerate(tasks))
      if (task.level == level && endAt[index] == unlisted &&
          llvm::none_of(task.predecessors, [&](int other) { return endAt[other] == unlisted; })) {
        if (task.kind != DirectTask::Kind::Stage)
          return static_cast<int>(index);
        ready.push_back(static_cast<int>(index));
      }
    if (ready.empty())
      return -1;

    const auto startOf = [&](int index) { return std::max(readyAtOf(index), pool.nextFreeAt()); };
    const int first = std::ranges::min(ready, {}, startOf);
    const double deadline = startOf(first) + (policy.patience * stages[first].tileMicros);
    // What feeds no exchange comes last, to cover the final ones.
    return std::ranges::min(ready, {}, [&](int index) {
      const int block = variant.steps[tasks[index].steps.front()].rows.block;
      return std::tuple(startOf(index) > deadline, !tasks[index].feedsExchange,
                        policy.finishesBlocks ? block : 0, index);
    });
  }

  const Cluster &cluster;
  const plan::Variant &variant;
  llvm::ArrayRef<DirectTask> tasks;
  std::vector<StepCost::Stage> stages;
  std::vector<ExchangeCost> exchanges;
  std::vector<double> endAt;
};

} // namespace

LaneAssignment formDirectKernels(const CostModel &model, const plan::Variant &variant,
                                 Effort effort) {
  const DirectTasks unmerged(model, variant);
  Merged merged = mergeAllBut(variant, [&](int step) { return unmerged.isBesideExchange(step); });
  const DirectTasks tasks(model, merged.variant);
  // Where the steps run one by one, as over NCCL, one block's transfers still overlap another's
  // GEMMs.
  if (variant.blocks.size() > 1)
    for (auto [step, task] : llvm::zip_equal(merged.variant.steps, tasks.taskOf))
      if (tasks.tasks[task].kind == DirectTask::Kind::Exchange ||
          plan::isAnyOf<plan::Collective>(step.operation))
        step.lane = transferLane;

  constexpr std::array<StagePolicy, 4> policies{
      {{true, 0.25}, {false, 0.25}, {true, 0}, {false, 1}}};
  DirectOrder orders(model, merged.variant, tasks.tasks);
  std::vector<std::vector<int>> tried;
  std::optional<LaneAssignment> best;
  for (const StagePolicy policy :
       llvm::ArrayRef(policies).take_front(effort == Effort::Quick ? 2 : policies.size())) {
    std::vector<int> order = orders.list(policy);
    if (llvm::is_contained(tried, order))
      continue;
    LaneAssignment assignment = followOrder(model, merged.variant, order);
    if (!best || assignment.timing.deviceMicros < best->timing.deviceMicros)
      best = std::move(assignment);
    tried.push_back(std::move(order));
  }
  for (int &origin : best.value().origins)
    origin = merged.origins[origin];
  return std::move(best.value());
}

} // namespace tpo
