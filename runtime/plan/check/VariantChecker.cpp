#include "plan/check/VariantChecker.h"

#include "plan/check/Contributions.h"
#include "plan/check/RankMemory.h"
#include "plan/check/RowCounts.h"
#include "plan/check/Sharing.h"
#include "plan/check/Starvation.h"
#include "plan/check/Violation.h"

#include <numeric>
#include <utility>

namespace tpo::plan::check {
namespace {

Delivery deliveryOf(const Operation &operation, int tp) {
  if (const auto *send = std::get_if<Send>(&operation))
    return {send->source, send->destination, send->peers};
  if (const auto *collective = std::get_if<Collective>(&operation)) {
    std::vector<int> everyPeer(tp - 1);
    std::iota(everyPeer.begin(), everyPeer.end(), 1);
    return {collective->source, collective->destination, std::move(everyPeer)};
  }
  return {};
}

} // namespace

/// Remembers what `Binding` says about each piece. The answers are the same for every rank, and
/// each takes time in proportion to tp.
class VariantChecker::PieceTable {
public:
  explicit PieceTable(const Binding &binding) : tp(binding.plan.tp) {
    for (int block = 0; block < std::ssize(binding.variant.blocks); ++block)
      for (int owner = 0; owner < tp; ++owner)
        pieces.push_back(binding.piece(block, owner));
    const size_t buffers = binding.function.arguments.size() + binding.variant.buffers.size();
    for (int buffer = 0; std::cmp_less(buffer, buffers); ++buffer) {
      std::vector<int64_t> &rows =
          rowsByLayout[{binding.shapeOf(buffer).space, binding.isArgument(buffer)}];
      if (rows.empty())
        for (const Piece &piece : pieces)
          rows.push_back(binding.rowOf(buffer, piece));
      rowsByBuffer.push_back(&rows);
    }
  }

  /// As `Binding::forEachPiece` on `rank`.
  void forEachPiece(Rows rows, int rank, auto &&visit) const {
    std::span<const Piece> blocks = pieces;
    if (rows.block != Rows::allBlocks)
      blocks = blocks.subspan(static_cast<size_t>(rows.block) * tp, tp);
    const bool isOneShard = rows.shard != Rows::allShards;
    for (size_t index = isOneShard ? (rank + rows.shard) % tp : 0; index < blocks.size();
         index += isOneShard ? tp : 1)
      visit(blocks[index]);
  }
  [[nodiscard]] int64_t rowOf(int buffer, const Piece &piece) const {
    return (*rowsByBuffer[buffer])[(piece.block * tp) + piece.owner];
  }

private:
  int tp;
  std::vector<Piece> pieces;
  std::map<std::pair<RowSpace, bool>, std::vector<int64_t>> rowsByLayout;
  std::vector<const std::vector<int64_t> *> rowsByBuffer;
};

/// Everything that one call does to one rank's memory: its own steps, and its peers' deliveries.
class VariantChecker::Replay {
public:
  Replay(const VariantChecker &checker, const PieceTable &table, const Binding &binding)
      : checker(checker), table(table), binding(binding), memory(binding, checker.ordering),
        rank(binding.rank), tp(checker.plan.tp) {}

  /// Whether a step took pieces to be back to back that are not.
  [[nodiscard]] bool hasMisplacedRows() const { return isAnyMisplaced; }

  void run() {
    for (int step = 0; step < std::ssize(checker.variant.steps); ++step) {
      runKernel(step);
      runDelivery(step);
    }
    for (int argument = 0; argument < std::ssize(checker.function.arguments); ++argument)
      if (checker.function.arguments[argument].isResult)
        requireComplete(argument);
  }

private:
  void runKernel(int step) {
    const Operands &operands = checker.operands[step];
    const Rows rows = checker.variant.steps[step].rows;
    const auto onEach = [&](View view, auto &&visit) {
      forEachAccess({step, rank}, view, rows, operands.needsRowsBackToBack, visit);
    };
    for (const View view : operands.reads)
      onEach(view, [&](const Access &access) { memory.read(access); });
    for (const View view : operands.earlierReads)
      for (int block = 0; block < rows.block; ++block)
        forEachAccess({step, rank}, view, {block, rows.shard}, /*isBackToBack=*/true,
                      [&](const Access &access) { memory.read(access); });
    if (operands.inbox)
      onEach({*operands.inbox}, [&](const Access &firstSlot) {
        for (int distance = 1; distance < tp; ++distance)
          memory.read(inSlot(firstSlot, distance));
      });
    for (const View view : operands.writes)
      onEach(view, [&](const Access &access) { memory.write(access); });
  }

  /// `rows` are as the event's rank names them. With `isBackToBack` this follows the kernel or the
  /// copy in assuming that they are, so that it shows if they are not.
  void forEachAccess(Event event, View view, Rows rows, bool isBackToBack, auto &&visit) {
    const RowSpace space = binding.shapeOf(view.buffer).space;
    if (space == RowSpace::Single) {
      visit({event, view, singleRow});
      return;
    }
    // The whole window is one run of tokens too, though not in the order of its pieces.
    isBackToBack &= space != RowSpace::Tokens || rows != Rows{Rows::allBlocks, Rows::allShards};
    std::optional<int64_t> nextRow;
    table.forEachPiece(rows, event.rank, [&](const Piece &piece) {
      const int64_t assignedRow = table.rowOf(view.buffer, piece);
      const int64_t row = isBackToBack && nextRow ? *nextRow : assignedRow;
      isAnyMisplaced |= row != assignedRow;
      if (piece.tokens.count > 0)
        visit({event, view, piece, row});
      nextRow = row + piece.tokens.count;
    });
  }

  void runDelivery(int step) {
    const Delivery &delivery = checker.deliveries[step];
    const Rows rows = checker.variant.steps[step].rows;
    const auto onEachSent = [&](int buffer, int sender, int distance, auto &&visit) {
      forEachAccess({step, sender}, {buffer},
                    {rows.block, rows.shard == Rows::receiverShard ? distance : rows.shard},
                    /*isBackToBack=*/true, visit);
    };
    for (const int distance : delivery.peers)
      onEachSent(delivery.source, rank, distance, [&](const Access &sent) { memory.read(sent); });
    for (const int distance : delivery.peers)
      onEachSent(delivery.destination, binding.peerRank(tp - distance), distance,
                 [&](const Access &got) {
                   const bool toInbox = isInbox(binding.shapeOf(delivery.destination).space);
                   memory.write(toInbox ? inSlot(got, tp - distance) : got);
                 });
  }

  [[nodiscard]] Access inSlot(Access access, int distance) const {
    access.firstRow += binding.slotRow(access.view.buffer, distance);
    access.sender = binding.peerRank(distance);
    return access;
  }

  void requireComplete(int result) {
    const int shard = binding.shapeOf(result).space == RowSpace::Shard ? 0 : Rows::allShards;
    forEachAccess({Violation::noStep, rank}, {result}, {Rows::allBlocks, shard},
                  /*isBackToBack=*/false,
                  [&](const Access &access) { memory.requireProduced(result, access.piece); });
  }

  /// Stands for the one row of a `RowSpace::Single` buffer.
  static constexpr Piece singleRow{.tokens = {0, 1}};

  const VariantChecker &checker;
  const PieceTable &table;
  const Binding binding;
  RankMemory memory;
  const int rank;
  const int tp;
  bool isAnyMisplaced = false;
};

VariantChecker::VariantChecker(const Plan &plan, const Function &function, const Variant &variant)
    : plan(plan), function(function), variant(variant), ordering(variant, plan.tp) {
  requireSpareSms(variant, ordering);
  for (const Step &step : variant.steps) {
    operands.push_back(operandsOf(step.operation));
    deliveries.push_back(deliveryOf(step.operation, plan.tp));
  }
}

void VariantChecker::checkGradients() const {
  requireWholeGradients(variant, plan.tp, ordering, operands);
}

void VariantChecker::checkRowCounts() const {
  requireCountedReads(variant, plan.tp, operands, deliveries);
}

// Steps name pieces by block and distance, so each piece sees the same steps on every rank and in
// every window, unless it is empty. Only which pieces share bytes depends on rank and window. If
// buffers take turns, that does not matter, and one rank with one row in each piece stands for all.
bool VariantChecker::passesEveryWindow() const {
  if (!takeTurns(plan, function, variant, ordering, operands, deliveries))
    return false;

  const int64_t blocks = std::ssize(variant.blocks);
  const Plan unitPlan{.tp = plan.tp,
                      .dtype = plan.dtype,
                      .maxTokens = blocks * plan.tp,
                      .maxShardRows = blocks,
                      .isFlowing = plan.isFlowing};
  Window window{.tokens = {0, unitPlan.maxTokens}};
  std::fill_n(window.shards.begin(), plan.tp, Range{0, blocks});
  Variant unit = variant;
  unit.maxTokens = unitPlan.maxTokens;
  unit.blocks.assign(blocks, 1);
  unit.rowAlignment = 1;
  int64_t usedBytes = 0;
  for (size_t index = 0; index < unit.buffers.size(); ++index) {
    size_t first = 0;
    while (!coincide(variant.buffers[first], variant.buffers[index]))
      ++first;
    Buffer &buffer = unit.buffers[index];
    buffer.offsetBytes = first < index ? unit.buffers[first].offsetBytes : usedBytes;
    usedBytes += unitPlan.bytesOf(unit, buffer.shape);
  }

  const Binding binding(unitPlan, function, unit, window, 0);
  const PieceTable table(binding);
  Replay replay(*this, table, binding);
  try {
    replay.run();
  } catch (const Violation &) {
    return false;
  }
  return !replay.hasMisplacedRows();
}

void VariantChecker::checkWindow(const Window &window) const {
  const PieceTable table(Binding(plan, function, variant, window, 0));
  for (int rank = 0; rank < plan.tp; ++rank)
    Replay(*this, table, Binding(plan, function, variant, window, rank)).run();
}

void VariantChecker::checkCallBoundaries() const {
  for (int step = 0; step < std::ssize(deliveries); ++step)
    for (const int distance : deliveries[step].peers) {
      const auto race = [&](const char *cause) {
        return Violation(step, "race between calls: rank 0 writes block ",
                         variant.steps[step].rows.block, " of buffer ",
                         deliveries[step].destination, " on rank ", distance, ", which ", cause);
      };
      if (!ordering.peerHasBegun(step, distance))
        throw race("may still be in its previous call");
      if (!ordering.peerOutlasts(step, distance))
        throw race("may already be in its next call");
    }
}

} // namespace tpo::plan::check
