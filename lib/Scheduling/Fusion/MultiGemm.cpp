#include "MultiGemm.h"

#include "Scheduling/Lanes/OrderSearch.h"
#include "plan/Operands.h"
#include "plan/fusion/FusedTiles.h"
#include "tpo/Simulator/MultiGemmCost.h"

#include "llvm/ADT/STLExtras.h"

#include <map>

namespace tpo {
namespace {

using plan::Step;

/// Holds the waits that only the kernel's stages need. The kernel polls those itself, so the lane
/// costs nothing.
constexpr int inKernelWaitLane = 3;

template <typename... Operations>
bool holds(const Step &step) {
  return plan::isAnyOf<Operations...>(step.operation);
}

bool isAttentionStep(const Step &step) {
  return traitsOf(step.operation).kind == plan::KernelClass::Attention;
}

bool fitsBesideGemms(const Step &step) {
  const plan::KernelTraits traits = traitsOf(step.operation);
  return holds<plan::Send, plan::Signal, plan::Wait>(step) || traits.suitsSideLane ||
         traits.isElementWise;
}

std::vector<std::vector<int>> successorsOf(const plan::Variant &variant) {
  std::vector<std::vector<int>> successors(variant.steps.size());
  for (auto [index, step] : llvm::enumerate(variant.steps))
    for (const int earlier : step.after)
      successors[earlier].push_back(static_cast<int>(index));
  return successors;
}

/// Any other activation runs beside the multi-GEMM kernel.
bool fitsEpilogue(const CostModel &model, const plan::Variant &variant,
                  llvm::ArrayRef<std::vector<int>> successors, int index) {
  const Step &step = variant.steps[index];
  const auto isGemm = [&](int other) { return plan::isGemm(variant.steps[other].operation); };
  if (step.after.size() != 1 || !isGemm(step.after[0]) || successors[step.after[0]].size() != 1 ||
      (successors[index].empty() && !model.plan.isFlowing) ||
      !llvm::all_of(successors[index], isGemm))
    return false;
  const plan::Window noRows;
  const plan::Binding binding(model.plan, model.function, variant, noRows, 0);
  const plan::Gemm gemm = gemmOf(variant.steps[step.after[0]].operation);
  const auto liesIn = [&](plan::View view, plan::Arena arena) {
    return !binding.isArgument(view.buffer) && binding.localBuffer(view.buffer).arena == arena;
  };
  if (!plan::fitsEpilogue(step.operation, gemm, binding.shapeOf(gemm.output.buffer)))
    return false;
  const plan::View output = gatedActivationOf(step.operation).value().output;
  return !liesIn(gemm.output, plan::Arena::Shared) && !liesIn(output, plan::Arena::Shared) &&
         !liesIn(gemm.input, plan::Arena::Scratch) &&
         binding.columnsOf(output).count % plan::fusedColumnGrain == 0;
}

/// Orders the steps greedily, on one rank whose peers keep pace with it. Each lane gives its next
/// turn to the earliest block, so that blocks reach the link evenly spaced, and keeps what feeds no
/// send for last, to cover the final transfers. In a flow, each attention ends one kernel.
class MultiGemmScheduler {
public:
  /// Sets the variant's lanes. Unless it `attendsEarly`, attention yields to any stage that could
  /// start sooner, which makes for fewer and longer kernels.
  MultiGemmScheduler(const CostModel &model, plan::Variant &variant, bool attendsEarly)
      : cluster(model.cluster), steps(variant.steps), attendsEarly(attendsEarly),
        tasks(steps.size()), pairs(pairsOfMultiGemm(cluster, cluster.fused.spareSms)),
        pool(pairs, cluster.fused.launchMicros) {
    connect(variant, model.plan.tp);
    const plan::Window window = model.evenWindow(variant.maxTokens);
    const plan::Binding binding(model.plan, model.function, variant, window, 0);
    const std::vector<bool> isReadyFlag = plan::findSignalsOfRows(variant);
    const std::vector<std::vector<int>> successors = successorsOf(variant);
    for (int index = static_cast<int>(steps.size()); index-- > 0;) {
      Task &task = tasks[index];
      Step &step = steps[index];
      task.isEpilogue = fitsEpilogue(model, variant, successors, index);
      task.feedsSend = holds<plan::Send>(step) || llvm::any_of(task.successors, [&](int next) {
                         return tasks[next].feedsSend;
                       });
      task.endsKernel = !task.isEpilogue && needsAllSms(index);
      step.lane = laneOf(index);
      if (isGemm(step.operation))
        task.cost = stageCost(cluster, binding, step, pairs);
      else if (task.endsKernel)
        task.cost = stepCost(cluster, binding, step);
      else if (!task.isEpilogue)
        task.cost = costBesideMultiGemm(cluster, binding, step, isReadyFlag[index]);
    }
  }

  [[nodiscard]] bool endsKernel(int index) const { return tasks[index].endsKernel; }

  /// Call it once.
  std::vector<int> order() {
    for (int index = 0; index < std::ssize(steps); ++index)
      if (tasks[index].missing == 0)
        ready.push_back(index);
    while (!ready.empty()) {
      const int next = pick();
      llvm::erase(ready, next);
      start(next);
    }
    return std::move(listed);
  }

private:
  struct Task {
    StepCost cost;
    bool feedsSend = false;
    bool isEpilogue = false;
    /// It runs on the compute lane, between two multi-GEMM kernels.
    bool endsKernel = false;
    std::vector<int> successors;
    /// Predecessors that have yet to be timed.
    size_t missing = 0;
    double readyAt = 0;
    bool isListed = false;
  };

  void connect(const plan::Variant &variant, int tp) {
    std::vector<std::vector<int>> successors = successorsOf(variant);
    std::map<std::pair<int, int>, int> signals;
    for (auto [index, step] : llvm::enumerate(steps)) {
      if (const auto *signal = std::get_if<plan::Signal>(&step.operation))
        for (const int peer : signal->peers)
          signals[{signal->flag, tp - peer}] = static_cast<int>(index);
      if (const auto *wait = std::get_if<plan::Wait>(&step.operation))
        for (const int peer : wait->peers)
          if (std::vector<int> &after = successors[signals.at({wait->flag, peer})];
              !llvm::is_contained(after, index))
            after.push_back(static_cast<int>(index));
    }
    for (auto [task, next] : llvm::zip_equal(tasks, successors)) {
      task.successors = std::move(next);
      for (const int later : task.successors)
        ++tasks[later].missing;
    }
  }

  /// Attention, the kernel that feeds it, and any other that does not fit beside a GEMM.
  [[nodiscard]] bool needsAllSms(int index) const {
    const Step &step = steps[index];
    return holds<plan::Launch>(step) && !isGemm(step.operation) &&
           (!fitsBesideGemms(step) || llvm::any_of(tasks[index].successors, [&](int next) {
             return isAttentionStep(steps[next]);
           }));
  }

  [[nodiscard]] int laneOf(int index) const {
    const Step &step = steps[index];
    if (isGemm(step.operation) || tasks[index].isEpilogue || tasks[index].endsKernel)
      return plan::computeLane;
    if (holds<plan::Send, plan::Signal>(step))
      return transferLane;
    if (!holds<plan::Wait>(step))
      return rowLane;
    const auto feeds = [&](int lane) {
      return llvm::any_of(tasks[index].successors,
                          [&](int next) { return steps[next].lane == lane; });
    };
    if (feeds(transferLane))
      return transferLane;
    return feeds(rowLane) ? rowLane : inKernelWaitLane;
  }

  /// Whether it waits for nothing but steps of the compute lane.
  [[nodiscard]] bool followsComputeLane(int index) const {
    return llvm::all_of(steps[index].after,
                        [&](int earlier) { return steps[earlier].lane == plan::computeLane; });
  }

  [[nodiscard]] double startOf(int index) const {
    const int lane = steps[index].lane;
    if (tasks[index].endsKernel && attendsEarly && followsComputeLane(index))
      return pool.nextFreeAt();
    return std::max(tasks[index].readyAt,
                    lane == plan::computeLane ? pool.nextFreeAt() : freeAt[lane]);
  }

  [[nodiscard]] int pick() const {
    // These take no turn: they follow at once what they belong to.
    for (const int index : ready)
      if (holds<plan::Signal, plan::Wait>(steps[index]) || tasks[index].isEpilogue)
        return index;
    const auto rankOf = [&](int index) {
      return std::tuple(!tasks[index].feedsSend, steps[index].rows.block, index);
    };
    int best = *llvm::min_element(ready, [&](int lhs, int rhs) {
      return std::pair(startOf(lhs), rankOf(lhs)) < std::pair(startOf(rhs), rankOf(rhs));
    });
    // A lane waits as long as a send takes to start and to be announced for a step of an earlier
    // block, which would otherwise wait far longer.
    const double deadline = startOf(best) + cluster.sync.sendMicros +
                            cluster.peerCopy.latencyMicros + cluster.fused.readyFlagMicros;
    for (const int index : ready)
      if (steps[index].lane == steps[best].lane && startOf(index) <= deadline &&
          rankOf(index) < rankOf(best))
        best = index;
    return best;
  }

  /// A wait would hold up its lane, so it is listed just before the first step that needs it.
  void list(int index) {
    if (std::exchange(tasks[index].isListed, true))
      return;
    for (const int earlier : steps[index].after)
      list(earlier);
    listed.push_back(index);
  }

  void start(int index) {
    const Step &step = steps[index];
    const Task &task = tasks[index];
    double endAt = task.readyAt;
    double &computeFreeAt = freeAt[plan::computeLane];
    if (task.cost.stage) {
      endAt = pool.run(*task.cost.stage, task.readyAt);
      computeFreeAt = std::max(computeFreeAt, endAt);
    } else if (task.endsKernel) {
      endAt = computeFreeAt = std::max(computeFreeAt, task.readyAt) + task.cost.deviceMicros;
      pool = {pairs, endAt + cluster.fused.launchMicros};
    } else if (!holds<plan::Wait>(step) && !task.isEpilogue) {
      endAt = freeAt[step.lane] = startOf(index) + task.cost.deviceMicros;
    }
    if (!holds<plan::Wait>(step) || task.successors.empty())
      list(index);
    // A stage is announced once all earlier ones have ended too.
    if (task.cost.stage)
      announcedAt = std::max(announcedAt, endAt + cluster.fused.edgeMicros);

    for (const int next : task.successors) {
      double readyAt = endAt;
      if (steps[next].lane != step.lane)
        readyAt = task.cost.stage ? announcedAt : endAt + cluster.sync.eventMicros;
      tasks[next].readyAt = std::max(tasks[next].readyAt, readyAt);
      if (--tasks[next].missing == 0)
        ready.push_back(next);
    }
  }

  const Cluster &cluster;
  std::vector<Step> &steps;
  bool attendsEarly;
  std::vector<Task> tasks;
  int64_t pairs;

  TilePool pool;
  std::array<double, plan::maxLanes> freeAt{};
  double announcedAt = 0;
  std::vector<int> ready;
  std::vector<int> listed;
};

/// `run` has consecutive GEMMs of the compute lane, and their epilogues.
void joinStages(const CostModel &model, plan::Variant &variant, llvm::ArrayRef<int> run) {
  const auto launchAt = [&](int index) -> plan::Launch & {
    return std::get<plan::Launch>(variant.steps[index].operation);
  };
  const auto stages = llvm::filter_to_vector(
      run, [&](int index) { return isGemm(variant.steps[index].operation); });
  // The library runs a lone GEMM as fast.
  if (llvm::all_of(stages, [&](int index) { return launchAt(index) == launchAt(stages.front()); }))
    return;
  launchAt(stages.front()).spareSms = static_cast<int>(model.cluster.fused.spareSms);
  for (const int stage : llvm::drop_begin(stages))
    launchAt(stage).joinsPrevious = true;
  launchAt(run.back()).joinsPrevious = true;
}

/// Only a stage after a kernel's first can poll for itself.
void moveUnpolledWaits(plan::Variant &variant, llvm::ArrayRef<int> order) {
  std::vector<bool> isAwaited(order.size());
  for (const int index : order)
    for (const int earlier : variant.steps[index].after) {
      const auto *launch = std::get_if<plan::Launch>(&variant.steps[index].operation);
      if (Step &wait = variant.steps[earlier]; wait.lane == inKernelWaitLane &&
                                               !isAwaited[earlier] && launch != nullptr &&
                                               !launch->joinsPrevious)
        wait.lane = plan::computeLane;
      isAwaited[earlier] = true;
    }
}

LaneAssignment formKernels(const CostModel &model, plan::Variant variant, bool attendsEarly) {
  for (Step &step : variant.steps)
    if (auto *launch = std::get_if<plan::Launch>(&step.operation)) {
      launch->joinsPrevious = false;
      launch->spareSms = 0;
    }
  MultiGemmScheduler scheduler(model, variant, attendsEarly);
  const std::vector<int> order = scheduler.order();
  llvm::SmallVector<int> run;
  for (const int index : order)
    if (scheduler.endsKernel(index))
      joinStages(model, variant, std::exchange(run, {}));
    else if (variant.steps[index].lane == plan::computeLane)
      run.push_back(index);
  joinStages(model, variant, run);
  if (model.plan.isFlowing)
    moveUnpolledWaits(variant, order);
  return followOrder(model, variant, order);
}

} // namespace

bool canFormMultiGemm(const plan::Variant &variant) {
  if (variant.blocks.size() == 1)
    return false;
  llvm::SmallVector<plan::Gemm, plan::maxMultiGemmProducts> products;
  int stages = 0;
  const bool hasSeveralKernels = llvm::any_of(variant.steps, isAttentionStep);
  for (const Step &step : variant.steps) {
    if (isGemm(step.operation)) {
      const plan::Gemm gemm = gemmOf(step.operation);
      if (step.rows.shard != plan::Rows::allShards || step.rows.block == plan::Rows::allBlocks ||
          gemm.transposesWeight)
        return false;
      ++stages;
      if (!llvm::is_contained(products, gemm))
        products.push_back(gemm);
    } else if (!fitsBesideGemms(step) && !(hasSeveralKernels && holds<plan::Launch>(step))) {
      return false;
    }
  }
  return products.size() > 1 && products.size() <= plan::maxMultiGemmProducts &&
         stages <= plan::maxMultiGemmStages;
}

LaneAssignment formMultiGemm(const CostModel &model, const plan::Variant &variant) {
  LaneAssignment early = formKernels(model, variant, /*attendsEarly=*/true);
  if (llvm::none_of(variant.steps, isAttentionStep))
    return early;
  LaneAssignment late = formKernels(model, variant, /*attendsEarly=*/false);
  return std::move(late.timing.micros < early.timing.micros ? late : early);
}

} // namespace tpo
