#include "device/cpu/Context.h"
#include "kernels/embed/Embed.h"

#include <cstring>

namespace tpo::kernels {

using namespace cpu;

namespace {

/// A NaN in every element type.
constexpr int allOnes = 0xFF;

/// A position is sure to be in the table.
int64_t idOf(const Context &context, const int32_t *ids, int64_t token) {
  return ids ? ids[token] : context.sequences.positionOf(token);
}

/// Sums each row of the table in f32, and rounds it once.
void addRounded(Context &context, const Arguments &args, int64_t skipped) {
  const plan::Range local = args.at(embedGrad.table).share.local;
  const Matrix &grads = args[embedGrad.outputGrad];
  const Matrix table{args.at(embedGrad.table).roundedGradient, grads.columns, grads.columns};
  const auto idAt = [&](const RowRun &row) {
    return idOf(context, args.data<int32_t>(embedGrad.ids), row.token);
  };
  // By rising id, which takes no memory.
  for (int64_t id = local.begin, next = 0; id < local.end(); id = next) {
    next = local.end();
    std::span<float> sum;
    forEachRow(args.runs, [&](const RowRun &row) {
      if (idAt(row) > id)
        next = std::min(next, idAt(row));
      if (idAt(row) != id || id == skipped)
        return;
      if (sum.empty())
        sum = context.result.load(table, id - local.begin);
      add(context.operand.load(grads, row.inputRow), sum.data());
    });
    if (!sum.empty())
      context.elements.store(sum, context.elements.at(table, id - local.begin));
  }
}

} // namespace

Launcher Embed::prepare(Context &context, const Arguments & /*shapes*/) const {
  return [this, &context](const Arguments &args) {
    const Elements &elements = context.elements;
    const runtime::Share vocabulary = args.at(table).share;
    const int64_t bytes = elements.bytes(args[output].columns);
    forEachRow(args.runs, [&](const RowRun &row) {
      const int64_t id = idOf(context, args.data<int32_t>(ids), row.token);
      void *values = elements.at(args[output], row.outputRow);
      if (vocabulary.local.contains(id))
        std::memcpy(values, elements.at(args.at(table).matrix, id - vocabulary.local.begin), bytes);
      else
        std::memset(values, id >= 0 && id < vocabulary.size ? 0 : allOnes, bytes);
    });
  };
}

Launcher EmbedGrad::prepare(Context &context, const Arguments &shapes) const {
  return [this, &context, skipped = shapes[padding]](const Arguments &args) {
    if (args.at(table).roundedGradient != nullptr)
      return addRounded(context, args, skipped);
    const plan::Range local = args.at(table).share.local;
    forEachRow(args.runs, [&](const RowRun &row) {
      const int64_t id = idOf(context, args.data<int32_t>(ids), row.token);
      if (local.contains(id) && id != skipped)
        add(context.operand.load(args[outputGrad], row.inputRow),
            args.at(table).gradient + ((id - local.begin) * args[outputGrad].columns));
    });
  };
}

} // namespace tpo::kernels
