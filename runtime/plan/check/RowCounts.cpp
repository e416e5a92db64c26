#include "plan/check/RowCounts.h"

#include "plan/check/Violation.h"

namespace tpo::plan::check {
namespace {

bool overlap(int one, int other, int all) { return one == other || one == all || other == all; }

bool overlap(View one, View other) {
  return one.buffer == other.buffer && overlap(one.part, other.part, View::allParts);
}

bool overlap(Rows one, Rows other) {
  return overlap(one.block, other.block, Rows::allBlocks) &&
         overlap(one.shard, other.shard, Rows::allShards);
}

} // namespace

// No row is written twice, so a step that reads a row of the writer's reads what the writer left.
void requireCountedReads(const Variant &variant, int tp, std::span<const Operands> operands,
                         std::span<const Delivery> deliveries) {
  const auto rowsOf = [&](int step) {
    const Rows rows = variant.steps[step].rows;
    return Rows{variant.blocks.size() == 1 ? 0 : rows.block, tp == 1 ? 0 : rows.shard};
  };
  const auto reads = [&](int step, View view, Rows rows) {
    const Rows own = rowsOf(step);
    const Delivery &delivery = deliveries[step];
    const auto isRead = [&](View read) { return overlap(read, view) && overlap(own, rows); };
    const auto isSentTo = [&](int peer) {
      const Rows sent{own.block, own.shard == Rows::receiverShard ? peer : own.shard};
      return delivery.source == view.buffer && overlap(sent, rows);
    };
    return std::ranges::any_of(operands[step].reads, isRead) ||
           std::ranges::any_of(delivery.peers, isSentTo);
  };

  for (int writer = 0; writer < std::ssize(operands); ++writer) {
    const View count = operands[writer].rowCount;
    if (!count.isPresent())
      continue;
    for (const View written : operands[writer].writes)
      for (int reader = writer + 1; reader < std::ssize(operands); ++reader)
        if (reads(reader, written, rowsOf(writer)) &&
            (operands[reader].rowCount != count || rowsOf(reader) != rowsOf(writer)))
          throw Violation::between(reader, writer, "it reads rows of buffer ", written.buffer,
                                   " that ", describeStep(variant, writer),
                                   " writes only up to the row count in buffer ", count.buffer,
                                   "; give the two steps the same rows and the same row count");
  }
}

} // namespace tpo::plan::check
