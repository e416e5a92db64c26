#include "harness/Values.h"

#include "device/cpu/Blocks.h"
#include "harness/files/Checkpoint.h"

namespace tpo::harness {
namespace {

/// A checkpoint is converted in pieces of about this size.
constexpr int64_t pieceElements = int64_t{1} << 20;

void fillRandomly(Backend &backend, RandomTensor source, const Destination &destination,
                  int64_t pitch) {
  backend.forEach(destination.rows.count * destination.columns.count,
                  FillTask{.source = source,
                           .firstRow = destination.rows.begin,
                           .firstColumn = destination.columns.begin,
                           .columns = destination.columns.count,
                           .dtype = destination.dtype,
                           .widen = destination.widen,
                           .data = destination.data,
                           .pitch = pitch});
}

plan::DType storedType(plan::DType dtype, bool widen) { return widen ? plan::DType::F32 : dtype; }

} // namespace

void Values::fillParameter(Backend &backend, const std::string &name, int64_t wholeColumns,
                           const Destination &destination) const {
  const int64_t columns = destination.columns.count;
  if (!checkpoint) {
    fillRandomly(backend, seeds.parameter(name, wholeColumns), destination, columns);
    return;
  }
  const runtime::cpu::Elements stored(storedType(destination.dtype, destination.widen));
  std::vector<float> values;
  std::vector<std::byte> bytes;
  auto *next = static_cast<std::byte *>(destination.data);
  runtime::cpu::forEachBlock(destination.rows, (pieceElements / columns) + 1,
                             [&](plan::Range rows) {
                               values.resize(rows.count * columns);
                               bytes.resize(stored.bytes(rows.count * columns));
                               checkpoint->read(name, rows, destination.columns, values.data());
                               if (destination.widen)
                                 runtime::cpu::Elements(destination.dtype).round(values);
                               stored.store(values, bytes.data());
                               backend.copy(next, bytes.data(), std::ssize(bytes));
                               next += bytes.size();
                             });
}

void Values::fillTensor(Backend &backend, const plan::Tensor &tensor, const Batch &batch, int rank,
                        int tp, plan::DType dtype, bool widen, void *data) const {
  const plan::Range rows = batch.rowsOn(tensor.shape, rank, tp);
  dtype = tensor.shape.element.value_or(dtype);
  if (dtype == plan::DType::I32) {
    const int64_t columns = tensor.shape.columnsOn(rank, tp);
    const std::vector<int32_t> ids = idsOf(tensor, batch);
    backend.copy(data, ids.data() + (rows.begin * columns),
                 rows.count * columns * int64_t{sizeof(int32_t)});
    return;
  }
  if (tensor.shape.space == plan::RowSpace::Single) {
    // The second column is a count's gradient, which nothing may read.
    backend.copy(data, &lossGradient, sizeof(float));
    return;
  }
  for (const plan::Range columns : columnsOn(tensor.shape, rank, tp)) {
    fillRandomly(backend, seeds.input(tensor.name, batch.number),
                 {rows, columns, dtype, widen, data}, tensor.shape.columnsOn(rank, tp));
    data = static_cast<std::byte *>(data) + (columns.count * byteSize(storedType(dtype, widen)));
  }
}

std::vector<int32_t> Values::idsOf(const plan::Tensor &input, const Batch &batch) const {
  const int64_t columns = input.shape.columnsOn(/*rank=*/0, /*tp=*/1);
  // Row counts, which leave no row out.
  if (input.shape.space == plan::RowSpace::Single)
    return std::vector(columns, static_cast<int32_t>(batch.tokens()));
  if (!batch.tokenIds.empty() && columns == 1 && !seeds.isRouting(input.name))
    return seeds.areLabels(input.name) ? batch.labels : batch.tokenIds;
  return seeds.ids(input.name, batch.number, batch.tokens() * columns);
}

} // namespace tpo::harness
