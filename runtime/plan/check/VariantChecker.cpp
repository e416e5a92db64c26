#include "plan/check/VariantChecker.h"

#include "plan/check/RankMemory.h"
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

/// Remembers what `Binding` says about each piece. The answers are the same for every rank, and
/// each takes time in proportion to tp.
class PieceTable {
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

  [[nodiscard]] const Piece &piece(int block, int owner) const {
    return pieces[(block * tp) + owner];
  }
  [[nodiscard]] std::span<const Piece> piecesOf(Rows rows, int rank) const {
    if (rows.shard == Rows::allShards)
      return {&piece(rows.block, 0), static_cast<size_t>(tp)};
    return {&piece(rows.block, (rank + rows.shard) % tp), 1};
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

} // namespace

/// Everything that one call does to one rank's memory: its own steps, and its peers' deliveries.
class VariantChecker::Replay {
public:
  Replay(const VariantChecker &checker, const PieceTable &table, const Window &window, int rank)
      : checker(checker), table(table),
        binding(checker.plan, checker.function, checker.variant, window, rank),
        memory(binding, checker.ordering), rank(rank), tp(checker.plan.tp) {}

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
    for (const View view : operands.reads)
      forEachAccess(step, view, [&](const Access &access) { memory.read(access); });
    const auto *combine = std::get_if<Combine>(&checker.variant.steps[step].operation);
    if (combine != nullptr && combine->inbox)
      forEachAccess(step, {*combine->inbox}, [&](const Access &firstSlot) {
        for (int distance = 1; distance < tp; ++distance)
          memory.read(inSlot(firstSlot, distance));
      });
    for (const View view : operands.writes)
      forEachAccess(step, view, [&](const Access &access) { memory.write(access); });
  }

  /// Follows the kernel in assuming that rows lie back to back, so that it shows if they do not.
  void forEachAccess(int step, View view, auto &&visit) {
    const bool isBackToBack = checker.operands[step].needsRowsBackToBack;
    const auto pieces = table.piecesOf(checker.variant.steps[step].rows, rank);
    int64_t nextRow = table.rowOf(view.buffer, pieces.front());
    for (const Piece &piece : pieces) {
      if (piece.tokens.count > 0)
        visit(
            {{step, rank}, view, piece, isBackToBack ? nextRow : table.rowOf(view.buffer, piece)});
      nextRow += piece.tokens.count;
    }
  }

  void runDelivery(int step) {
    const Delivery &delivery = checker.deliveries[step];
    const Rows rows = checker.variant.steps[step].rows;
    const bool toInbox = rows.shard == Rows::receiverShard;
    const auto accessOf = [&](int buffer, int sender, int receiver) {
      const Piece &piece = table.piece(rows.block, toInbox ? receiver : sender);
      return Access{{step, sender}, {buffer}, piece, table.rowOf(buffer, piece)};
    };
    for (const int distance : delivery.peers)
      if (const Access sent = accessOf(delivery.source, rank, binding.peerRank(distance));
          sent.piece.tokens.count > 0)
        memory.read(sent);
    for (const int distance : delivery.peers)
      if (const Access got = accessOf(delivery.destination, binding.peerRank(tp - distance), rank);
          got.piece.tokens.count > 0)
        memory.write(toInbox ? inSlot(got, tp - distance) : got);
  }

  [[nodiscard]] Access inSlot(Access access, int distance) const {
    access.firstRow += binding.slotRow(access.view.buffer, distance);
    access.sender = binding.peerRank(distance);
    return access;
  }

  void requireComplete(int result) const {
    const int shard = binding.shapeOf(result).space == RowSpace::Shard ? 0 : Rows::allShards;
    for (int block = 0; block < std::ssize(checker.variant.blocks); ++block)
      for (const Piece &piece : table.piecesOf({block, shard}, rank))
        if (piece.tokens.count > 0)
          memory.requireProduced(result, piece);
  }

  const VariantChecker &checker;
  const PieceTable &table;
  const Binding binding;
  RankMemory memory;
  const int rank;
  const int tp;
};

VariantChecker::VariantChecker(const Plan &plan, const Function &function, const Variant &variant)
    : plan(plan), function(function), variant(variant), ordering(variant, plan.tp) {
  requireSpareSms(variant, ordering);
  for (const Step &step : variant.steps) {
    operands.push_back(operandsOf(step.operation));
    deliveries.push_back(deliveryOf(step.operation, plan.tp));
  }
}

void VariantChecker::checkWindow(const Window &window) const {
  const PieceTable table(Binding(plan, function, variant, window, 0));
  for (int rank = 0; rank < plan.tp; ++rank)
    Replay(*this, table, window, rank).run();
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
