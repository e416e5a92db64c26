#include "ListScheduler.h"

#include "Merging.h"
#include "tpo/Simulator/StepCost.h"

#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/Sequence.h"
#include "llvm/ADT/SmallVectorExtras.h"

#include <cmath>
#include <limits>

namespace tpo {
namespace {

constexpr double never = std::numeric_limits<double>::infinity();

/// A lane idles for a more urgent step if that takes under this share of the step it would
/// otherwise start, which would hold the urgent one up for far longer.
constexpr double patience = 0.1;

bool suitsRowLane(const plan::Operation &operation) {
  return plan::isAnyOf<plan::Wait>(operation) || traitsOf(operation).suitsSideLane;
}

bool multiplies(const plan::Operation &operation) {
  return traitsOf(operation).kind == plan::KernelClass::Gemm;
}

} // namespace

ListScheduler::ListScheduler(const Cluster &cluster, const plan::Binding &binding)
    : tasks(binding.variant.steps.size()), eventMicros(cluster.sync.eventMicros),
      safeSlackMicros(cluster.doubt.copyMicros * (binding.plan.tp - 1)) {
  connect(binding.variant, binding.plan.tp);
  const std::vector<StepCost> costs = stepCosts(cluster, binding);
  const std::vector<plan::Step> &steps = binding.variant.steps;
  const bool isLastFirst = llvm::any_of(
      steps, [](const plan::Step &step) { return traitsOf(step.operation).takesLastBlockFirst; });
  for (size_t index = tasks.size(); index-- > 0;) {
    const plan::Step &step = binding.variant.steps[index];
    Task &task = tasks[index];
    task.block = isLastFirst && step.rows.block != plan::Rows::allBlocks
                     ? static_cast<int>(binding.variant.blocks.size()) - 1 - step.rows.block
                     : step.rows.block;
    task.micros = costs[index].deviceMicros;
    task.fillsSms = (multiplies(step.operation) || isAttention(step)) && !costs[index].isFused;
    // A kernel between a GEMM and attention has no transfer to wait for.
    const bool isBesideAttention =
        task.kind == Kind::Kernel &&
        llvm::any_of(llvm::concat<const int>(task.predecessors, task.successors),
                     [&](int other) { return isAttention(steps[other]); });
    if (binding.variant.blocks.size() > 1 && suitsRowLane(step.operation) && !isBesideAttention)
      task.lane = rowLane;
    if (task.kind != Kind::Kernel) {
      const auto isSend = [&](int next) { return tasks[next].kind == Kind::Send; };
      if (task.kind != Kind::Wait || llvm::any_of(task.successors, isSend))
        task.lane = task.resource = transferLane;
      task.isShort = true;
      continue;
    }
    task.microsToSend = never;
    for (const int next : task.successors) {
      task.microsToSend = std::min(task.microsToSend, tasks[next].microsToSend);
      task.isShort |= tasks[next].isShort && !multiplies(step.operation);
    }
    // Timing each stage on the same rows keeps a small late block from jumping the queue.
    const plan::Rows first{0, std::min(step.rows.shard, 0)};
    task.microsToSend += step.rows == first && !costs[index].isFused
                             ? task.micros
                             : stepMicros(cluster, binding, {step.operation, first});
  }
  for (const plan::FusedGroup &group : plan::fusedGroupsOf(binding.variant))
    keepTogether(group);
}

void ListScheduler::addEdge(int earlier, int later) {
  if (llvm::is_contained(tasks[later].predecessors, earlier))
    return;
  tasks[later].predecessors.push_back(earlier);
  tasks[earlier].successors.push_back(later);
}

void ListScheduler::keepTogether(const plan::FusedGroup &group) {
  for (const int member : group.steps)
    for (const int earlier : tasks[member].predecessors)
      if (tasks[earlier].kind == Kind::Wait)
        tasks[earlier].lane = rowLane;

  // The kernel holds its lane from the first member on, so whatever an in-kernel wait needs from
  // that lane, however indirectly, must come before.
  const int first = group.steps.front();
  std::vector<bool> seen(tasks.size());
  llvm::SmallVector<int> pending(llvm::drop_begin(group.steps));
  while (!pending.empty())
    for (const int earlier : tasks[pending.pop_back_val()].predecessors) {
      if (earlier >= first || seen[earlier])
        continue;
      seen[earlier] = true;
      if (tasks[earlier].lane == plan::computeLane)
        addEdge(earlier, first);
      else
        pending.push_back(earlier);
    }

  for (const int member : llvm::drop_end(group.steps)) {
    tasks[member].precedesMember = true;
    addEdge(member, member + 1);
  }
}

void ListScheduler::connect(const plan::Variant &variant, int tp) {
  llvm::DenseMap<std::pair<int, int>, int> signals;
  for (auto [index, step] : llvm::enumerate(variant.steps)) {
    Task &task = tasks[index];
    llvm::append_range(task.predecessors, step.after);
    if (std::holds_alternative<plan::Send>(step.operation)) {
      task.kind = Kind::Send;
    } else if (const auto *signal = std::get_if<plan::Signal>(&step.operation)) {
      task.kind = Kind::Signal;
      for (const int peer : signal->peers)
        signals[{signal->flag, tp - peer}] = static_cast<int>(index);
    } else if (const auto *wait = std::get_if<plan::Wait>(&step.operation)) {
      task.kind = Kind::Wait;
      for (const int peer : wait->peers)
        if (const auto own = signals.find({wait->flag, peer});
            own != signals.end() && !llvm::is_contained(task.predecessors, own->second))
          task.predecessors.push_back(own->second);
    }
    for (const int earlier : task.predecessors)
      tasks[earlier].successors.push_back(static_cast<int>(index));
  }
}

/// One pass over the timeline. Only kernels and sends compete: a signal follows its send at once,
/// and a wait is listed just before the first step that needs it.
class ListScheduler::Run {
public:
  Run(const ListScheduler &scheduler, Priorities priorities)
      : tasks(scheduler.tasks), eventMicros(scheduler.eventMicros),
        safeSlackMicros(scheduler.safeSlackMicros), priorities(priorities), missing(tasks.size()),
        readyAt(tasks.size()), listed(tasks.size()) {
    for (auto [index, task] : llvm::enumerate(tasks))
      missing[index] = task.predecessors.size();
  }

  Order finish() && {
    const auto all = llvm::to_vector(llvm::seq(static_cast<int>(tasks.size())));
    for (const int step : all)
      if (tasks[step].predecessors.empty())
        release(step);
    while (!ready[plan::computeLane].empty() || !ready[transferLane].empty()) {
      const int kernel = pick(plan::computeLane);
      const int send = pick(transferLane);
      const int step =
          kernel < 0 || (send >= 0 && startOf(send) <= startOf(kernel)) ? send : kernel;
      llvm::erase(ready[tasks[step].resource], step);
      start(step);
    }
    listWaits(all);
    return std::move(order);
  }

private:
  [[nodiscard]] double startOf(int step) const {
    return std::max(readyAt[step], freeAt[tasks[step].resource]);
  }

  /// Lower goes first.
  [[nodiscard]] std::tuple<double, int, int> rankOf(int step) const {
    const Task &task = tasks[step];
    if (task.kind == Kind::Send)
      return {0, priorities.finishCollectivesFirst ? 0 : task.block, step};
    if (priorities.finishBlocksFirst && std::isfinite(task.microsToSend))
      return {task.isShort ? 0 : 1, task.block, step};
    return {task.microsToSend, task.block, step};
  }

  [[nodiscard]] int pick(int resource) const {
    const auto allowed = llvm::filter_to_vector(ready[resource], [&](int step) {
      return nextMember < 0 || step == nextMember || tasks[step].lane != plan::computeLane;
    });
    if (allowed.empty())
      return -1;
    int best = *llvm::min_element(allowed, [&](int lhs, int rhs) {
      return std::pair(startOf(lhs), rankOf(lhs)) < std::pair(startOf(rhs), rankOf(rhs));
    });
    const double deadline = startOf(best) + (patience * tasks[best].micros);
    for (const int step : allowed)
      if (startOf(step) <= deadline && rankOf(step) < rankOf(best))
        best = step;
    return best;
  }

  void release(int step) {
    if (tasks[step].kind == Kind::Signal)
      start(step);
    else if (tasks[step].kind == Kind::Wait)
      end(step, readyAt[step]);
    else
      ready[tasks[step].resource].push_back(step);
  }

  void start(int step) {
    const Task &task = tasks[step];
    freeAt[task.resource] = startOf(step);
    noteRace(step);
    listWaits(task.predecessors);
    list(step);
    if (task.lane == plan::computeLane)
      nextMember = task.precedesMember ? step + 1 : -1;
    end(step, freeAt[task.resource]);
  }

  void noteRace(int step) {
    const Task &task = tasks[step];
    if (task.kind == Kind::Kernel && task.lane == rowLane && task.isShort)
      lastReduce = step;
    if (!task.fillsSms || lastReduce < 0)
      return;
    if (startOf(step) - (readyAt[lastReduce] + tasks[lastReduce].micros) < safeSlackMicros)
      order.races.emplace_back(lastReduce, step);
    lastReduce = -1;
  }

  void end(int step, double micros) {
    for (const int next : tasks[step].successors) {
      const bool needsEvent =
          tasks[next].lane != tasks[step].lane && tasks[next].kind != Kind::Wait;
      readyAt[next] = std::max(readyAt[next], micros + (needsEvent ? eventMicros : 0));
      if (--missing[next] == 0)
        release(next);
    }
  }

  /// Lists those of `steps` that are still owed, which are waits. The last to be met goes first,
  /// since it often implies the others.
  void listWaits(llvm::ArrayRef<int> steps) {
    auto waits = llvm::filter_to_vector(steps, [&](int step) { return !listed[step]; });
    llvm::sort(waits, [&](int lhs, int rhs) {
      return std::pair(readyAt[lhs], lhs) > std::pair(readyAt[rhs], rhs);
    });
    for (const int wait : waits)
      if (!listed[wait]) {
        listWaits(tasks[wait].predecessors);
        list(wait);
      }
  }

  void list(int step) {
    listed[step] = true;
    order.steps.push_back(step);
    const Task &task = tasks[step];
    if (task.kind != Kind::Wait || task.lane != rowLane)
      freeAt[task.resource] += task.micros;
  }

  const std::vector<Task> &tasks;
  double eventMicros;
  double safeSlackMicros;
  Priorities priorities;
  /// How many predecessors of each step have yet to be timed.
  std::vector<size_t> missing;
  std::vector<double> readyAt;
  std::vector<bool> listed;
  std::array<llvm::SmallVector<int>, 2> ready;
  std::array<double, 2> freeAt{};
  /// While a fused group has the compute lane, the only step that may go there.
  int nextMember = -1;
  /// The last reduce to start since the last GEMM that fills the SMs.
  int lastReduce = -1;
  Order order;
};

Order ListScheduler::order(Priorities priorities) const { return Run(*this, priorities).finish(); }

} // namespace tpo
