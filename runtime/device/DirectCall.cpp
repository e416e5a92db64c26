#include "device/DirectCall.h"

namespace tpo::runtime {
namespace {

/// The bytes from the first of some rows to the end of the last.
struct Footprint {
  Footprint() = default;
  Footprint(const Matrix &matrix, plan::Range rows)
      : begin(reinterpret_cast<uintptr_t>(matrix.data) + (2 * rows.begin * matrix.pitch)),
        end(rows.count == 0 || matrix.columns == 0
                ? begin
                : begin + (2 * (((rows.count - 1) * matrix.pitch) + matrix.columns))) {}

  [[nodiscard]] bool meets(const Footprint &other) const {
    return std::max(begin, other.begin) < std::min(end, other.end);
  }

  uintptr_t begin = 0;
  uintptr_t end = 0;
};

class Footprints {
public:
  void add(const Footprint &footprint) {
    if (footprint.begin < footprint.end)
      each.at(count++) = footprint;
  }

  [[nodiscard]] bool meets(const Footprint &other) const {
    return std::any_of(each.begin(), each.begin() + count,
                       [&](const Footprint &own) { return own.meets(other); });
  }
  [[nodiscard]] bool meets(const Footprints &others) const {
    return std::any_of(each.begin(), each.begin() + count,
                       [&](const Footprint &own) { return others.meets(own); });
  }

private:
  std::array<Footprint, 4> each;
  int count = 0;
};

struct Task {
  Footprints reads;
  Footprints writes;
  /// What peers may still read once the task has ended on this rank.
  Footprint lent;
  bool isStage = false;
  int index = 0;
};

Task taskOf(const ExchangeCall &exchange, int index, int rank) {
  Task task{.lent = {exchange.gathered, exchange.pieces[rank].rows}, .index = index};
  task.reads.add({exchange.scattered, {0, exchange.rows}});
  task.writes.add({exchange.gathered, {0, exchange.rows}});
  task.writes.add({exchange.kept, {0, exchange.rows}});
  if (const Arguments *launch = exchange.launch)
    for (size_t operand = 0; operand < launch->operands.size(); ++operand) {
      const plan::Access access = launch->kernel->operands[operand].access;
      if (access == plan::Access::Read || access == plan::Access::Write)
        (access == plan::Access::Read ? task.reads : task.writes)
            .add({launch->operands[operand].matrix, {0, launch->rows}});
    }
  return task;
}

Task taskOf(const MultiGemmProduct &product, plan::Range rows, int index) {
  Task task{.isStage = true, .index = index};
  task.reads.add({product.gemm.input, rows});
  task.writes.add({product.gemm.output, rows});
  if (product.differentiates()) {
    task.writes.add({product.multiplierGrad, rows});
    for (const Matrix &half : product.halves)
      task.reads.add({half, rows});
  }
  return task;
}

Prerequisites prerequisitesOf(const Task &task, std::span<const Task> earlier) {
  Prerequisites needed;
  for (const Task &other : earlier) {
    if (task.reads.meets(other.writes) || task.writes.meets(other.reads) ||
        task.writes.meets(other.writes)) {
      needed.stages |= other.isStage ? 1U << other.index : 0;
      needed.exchanges |= other.isStage ? 0 : 1U << other.index;
    }
    if (task.writes.meets(other.lent))
      needed.takenByPeers |= 1U << other.index;
  }
  return needed;
}

} // namespace

TaskOrder orderTasks(std::span<const MultiGemmProduct> products,
                     std::span<const MultiGemmStage> stages,
                     std::span<const ExchangeCall> exchanges, int rank,
                     std::span<const AdapterCall> adapters) {
  TaskOrder order;
  std::array<Task, plan::maxMultiGemmStages + plan::maxExchanges> tasks;
  int stage = 0;
  int exchange = 0;
  for (size_t count = 0; count < stages.size() + exchanges.size(); ++count) {
    Task &task = tasks[count];
    if (exchange < std::ssize(exchanges) && exchanges[exchange].stagesBefore == stage) {
      task = taskOf(exchanges[exchange], exchange, rank);
      order.exchanges[exchange++] = prerequisitesOf(task, std::span(tasks).first(count));
      continue;
    }
    task = taskOf(products[stages[stage].product], stages[stage].rows, stage);
    if (!adapters.empty())
      task.writes.add({adapters[stages[stage].product].low, stages[stage].rows});
    order.stages[stage++] = prerequisitesOf(task, std::span(tasks).first(count));
  }
  return order;
}

} // namespace tpo::runtime
