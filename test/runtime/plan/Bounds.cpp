#include "runtime/plan/Bounds.h"

#include "plan/Binding.h"
#include "plan/Operands.h"

namespace tpo::plan {
namespace {

bool fits(const Binding &binding, int64_t shardRows, int buffer, Range rows) {
  const Plan &plan = binding.plan;
  const Shape &shape = binding.shapeOf(buffer);
  if (rows.count == 0 || shape.space == RowSpace::Single)
    return rows.count == 0 || rows.begin == 0;
  if (rows.begin < 0)
    return false;
  if (binding.isArgument(buffer))
    return rows.end() <= shape.rowsIn(plan.maxTokens, shardRows);
  const Buffer &local = binding.localBuffer(buffer);
  return local.offsetBytes + (rows.end() * binding.rowBytes(buffer)) <=
         (local.arena == Arena::Shared ? plan.sharedBytes : plan.scratchBytes);
}

bool staysInBuffers(const Binding &binding, int64_t shardRows, const Step &step) {
  bool stays = true;
  const auto touch = [&](int buffer, int64_t firstRow, int64_t rows) {
    stays &= fits(binding, shardRows, buffer, {firstRow, rows});
  };
  const Operands operands = operandsOf(step.operation);
  const auto touchRows = [&](int buffer, int64_t offset) {
    if (operands.needsRowsBackToBack)
      touch(buffer, offset + binding.firstRow(buffer, step.rows), binding.rowCount(step.rows));
    else
      binding.forEachPiece(step.rows, [&](const Piece &piece) {
        touch(buffer, offset + binding.rowOf(buffer, piece), piece.tokens.count);
      });
  };
  const auto send = [&](int source, int destination, int distance) {
    const Transfer copy = binding.transfer(step.rows, source, destination, distance);
    touch(source, copy.sourceRow, copy.rows);
    touch(destination, copy.destinationRow, copy.rows);
  };

  for (const std::vector<View> &views : {operands.reads, operands.writes})
    for (const View view : views)
      touchRows(view.buffer, 0);
  for (int distance = 1; distance < binding.plan.tp; ++distance) {
    if (operands.inbox)
      touchRows(*operands.inbox, binding.slotRow(*operands.inbox, distance));
    if (const auto *collective = std::get_if<Collective>(&step.operation))
      send(collective->source, collective->destination, distance);
  }
  if (const auto *op = std::get_if<Send>(&step.operation))
    for (const int distance : op->peers)
      send(op->source, op->destination, distance);
  return stays;
}

} // namespace

bool staysInBuffers(const Plan &plan) {
  std::vector<int64_t> lopsided(plan.tp);
  lopsided.back() = plan.maxTokens;
  for (const std::vector<int64_t> &shards : {evenShards(plan.maxTokens, plan.tp), lopsided})
    for (const Function &function : plan.functions) {
      Window window;
      for (WindowCursor cursor = windowsOf(plan, function, shards); cursor.next(window);) {
        const Variant &variant = function.variants[function.variantIndexFor(window.tokens.count)];
        for (const int rank : {0, plan.tp - 1})
          for (const Step &step : variant.steps)
            if (!staysInBuffers({plan, function, variant, window, rank}, shards[rank], step))
              return false;
      }
    }
  return true;
}

} // namespace tpo::plan
