#include "VariantExpander.h"

using namespace mlir;

namespace tpo {

using plan::Rows;

void VariantExpander::embed(Value ids, Value table, Value output) {
  const Value weight = buffers.stack(table);
  const Value view = buffers.place(output, /*canScatter=*/true);
  for (const Rows rows : buffers.rowsOf(output))
    steps.add<sched::EmbedOp>(rows, buffers.at(ids), weight, view);
}

void VariantExpander::embedGrad(Value ids, Value table, Value outputGrad, IntegerAttr padding) {
  const Value weight = buffers.stack(table);
  for (const Rows rows : buffers.rowsOf(outputGrad))
    steps.add<sched::EmbedGradOp>(rows, buffers.at(ids), buffers.at(outputGrad), weight, padding);
}

void VariantExpander::expand(CrossEntropyOp op) {
  const Value labels = buffers.at(op.getLabels());
  const Value stats =
      buffers.newBuffer(sched::Arena::Scratch, buffers.blockOrder(), op.getResult(), ".stats");
  for (const Rows rows : buffers.rowsOf(op))
    steps.add<sched::LogitStatsOp>(rows, buffers.at(op.getLogits()), labels, stats);

  // Two numbers a row are not worth a transfer for each block.
  const plan::Extent vocabulary = getExtent(op.getLogits().getType(), 1);
  Value inbox;
  if (steps.tp() > 1 && vocabulary.isSplit()) {
    inbox = buffers.newBuffer(sched::Arena::Shared, plan::RowSpace::WideInbox, op.getResult(),
                              ".inbox");
    steps.exchange(steps.window(), stats, inbox);
  }
  const Value losses = buffers.place(op, /*canScatter=*/true);
  for (const Rows rows : buffers.rowsOf(op))
    steps.add<sched::LossOp>(rows, static_cast<uint64_t>(vocabulary.size), stats, inbox, labels,
                             losses);
}

void VariantExpander::expand(LossSumOp op) {
  const Value totals = buffers.place(op, /*canScatter=*/true);
  steps.add<sched::LossSumOp>(Rows(), buffers.at(op.getLosses()), buffers.at(op.getLabels()),
                              totals);
}

void VariantExpander::expand(CrossEntropyGradOp op) {
  const Value logitsGrad = buffers.place(op, /*canScatter=*/true);
  for (const Rows rows : buffers.rowsOf(op))
    steps.add<sched::LossGradOp>(rows, buffers.at(op.getLogits()), buffers.at(op.getLabels()),
                                 buffers.at(op.getLosses()), buffers.at(op.getScale()), logitsGrad);
}

} // namespace tpo
