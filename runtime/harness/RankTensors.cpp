#include "harness/RankTensors.h"

namespace tpo::harness {

using Role = plan::Tensor::Role;

RankTensors::RankTensors(Backend &backend, const plan::Plan &plan, const Seeds &seeds, int rank)
    : backend(backend), plan(plan), seeds(seeds), rank(rank),
      inputTensors(plan.tensorsWith(Role::Input)), outputTensors(plan.tensorsWith(Role::Output)),
      scratch(allocate(plan.scratchBytes)) {
  reserveCalls(1);
  for (const plan::Weight &weight : plan.weights) {
    const int64_t elements =
        weight.shape.rowsOn(rank, plan.tp) * weight.shape.columns.on(rank, plan.tp).count;
    weights.push_back(allocate(elements * byteSize(plan.dtype)));
    fillWeight(weight, weights.back());
  }
  backend.synchronize();
}

void RankTensors::reserveCalls(size_t count) {
  while (calls.size() < count) {
    auto &[inputs, outputs] = calls.emplace_back();
    for (const int tensor : inputTensors)
      inputs.push_back(allocate(plan.bytesOf(plan.tensors[tensor])));
    for (const int tensor : outputTensors)
      outputs.push_back(allocate(plan.bytesOf(plan.tensors[tensor])));
  }
}

void *RankTensors::allocate(int64_t bytes) {
  return buffers.emplace_back(backend.allocate(bytes)).get();
}

void RankTensors::fillWeight(const plan::Weight &weight, void *data) {
  const plan::Range columns = weight.shape.columns.on(rank, plan.tp);
  for (size_t part = 0; part < weight.names.size(); ++part) {
    const plan::Range rows = weight.shape.parts[part].on(rank, plan.tp);
    const int64_t elements = rows.count * columns.count;
    backend.forEach(
        elements, FillTask{.source = seeds.parameter(weight.names[part], weight.shape.columns.size),
                           .firstRow = rows.begin,
                           .firstColumn = columns.begin,
                           .columns = columns.count,
                           .dtype = plan.dtype,
                           .data = data,
                           .pitch = columns.count});
    data = static_cast<std::byte *>(data) + (elements * byteSize(plan.dtype));
  }
}

void RankTensors::fillInput(const plan::Tensor &tensor, const Batch &batch, void *data) {
  backend.fillWithNaN(data, plan.bytesOf(tensor));
  const plan::Range rows = batch.rowsOn(tensor.shape, rank, plan.tp);
  for (const plan::Range columns : columnsOn(tensor.shape, rank, plan.tp)) {
    backend.forEach(rows.count * columns.count,
                    FillTask{.source = seeds.input(tensor.name, batch.number),
                             .firstRow = rows.begin,
                             .firstColumn = columns.begin,
                             .columns = columns.count,
                             .dtype = plan.dtype,
                             .data = data,
                             .pitch = tensor.shape.columnsOn(rank, plan.tp)});
    data = static_cast<std::byte *>(data) + (columns.count * byteSize(plan.dtype));
  }
}

void RankTensors::prepare(const Batch &batch, size_t call) {
  batch.requireValidFor(plan);
  const auto &[inputs, outputs] = calls[call];
  for (size_t index = 0; index < inputs.size(); ++index)
    fillInput(plan.tensors[inputTensors[index]], batch, inputs[index]);
  for (size_t index = 0; index < outputs.size(); ++index)
    backend.fillWithNaN(outputs[index], plan.bytesOf(plan.tensors[outputTensors[index]]));
  backend.fillWithNaN(scratch, plan.scratchBytes);
  backend.synchronize();
}

tpo_tensors_t RankTensors::view(size_t call) const {
  const auto &[inputs, outputs] = calls[call];
  return {sizeof(tpo_tensors_t), inputs.data(), outputs.data(),
          weights.data(),        scratch,       plan.scratchBytes};
}

Slice RankTensors::download(const Batch &batch, size_t index, size_t call) const {
  const plan::Shape &shape = plan.tensors[outputTensors[index]].shape;
  Slice slice{plan.dtype, batch.rowsOn(shape, rank, plan.tp), columnsOn(shape, rank, plan.tp), {}};
  slice.bytes.resize(slice.rows.count * shape.columnsOn(rank, plan.tp) * byteSize(plan.dtype));
  backend.copy(slice.bytes.data(), calls[call].outputs[index], std::ssize(slice.bytes));
  return slice;
}

} // namespace tpo::harness
