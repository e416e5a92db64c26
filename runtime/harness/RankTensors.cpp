#include "harness/RankTensors.h"
#include "support/Arithmetic.h"

#include "harness/check/Reach.h"

namespace tpo::harness {
namespace {

using Role = plan::Tensor::Role;

} // namespace

RankTensors::RankTensors(Backend &backend, const plan::Plan &plan, Values values, int rank)
    : backend(backend), plan(plan), values(values), rank(rank),
      scratch(allocate(plan.scratchBytes)) {
  reserveCalls(1);
  for (const plan::Weight &weight : plan.weights) {
    weights.push_back(allocate(elementsOf(weight) * plan.elementBytes(weight.shape)));
    weightGradients.push_back(
        weight.gradient == plan::Gradient::None
            ? nullptr
            : static_cast<float *>(allocate(elementsOf(weight) * floatBytes)));
  }
  for (const Parameter &parameter : parametersOf(plan))
    for (const auto &[rows, offset] : stretchesOf(parameter))
      values.fillParameter(backend, parameter.name, parameter.columns.size,
                           {.rows = rows,
                            .columns = parameter.columns.on(rank, plan.tp),
                            .dtype = parameter.element,
                            .data = static_cast<std::byte *>(weights[parameter.weight]) +
                                    (offset * byteSize(parameter.element))});
  zeroGradients();
}

void RankTensors::reserveCalls(size_t count) {
  while (calls.size() < count) {
    Activations &call = calls.emplace_back();
    for (const Role role : {Role::Input, Role::Output, Role::OutputGradient, Role::InputGradient}) {
      std::vector<void *> &tensors = call.tensors[role];
      for (const int tensor : plan.tensorsWith(role))
        tensors.push_back(allocate(plan.bytesOf(plan.tensors[tensor])));
    }
    reserveSaved(call, plan::savedBytes(plan, plan.maxTokens,
                                        plan::evenShare(plan.maxTokens, plan.tp, rank).count));
  }
}

void *RankTensors::allocate(int64_t bytes) {
  bufferBytes += bytes;
  return buffers.emplace_back(backend.allocate(bytes)).get();
}

void RankTensors::reserveSaved(Activations &call, int64_t bytes) {
  if (bytes <= call.savedBytes)
    return;
  call.saved.reset();
  call.saved = backend.allocate(bytes);
  call.savedBytes = bytes;
}

int64_t RankTensors::allocatedBytes() const {
  int64_t bytes = bufferBytes;
  for (const Activations &call : calls)
    bytes += call.savedBytes;
  return bytes;
}

int64_t RankTensors::elementsOf(const plan::Weight &weight) const {
  return weight.shape.rowsOn(rank, plan.tp) * weight.shape.columns.on(rank, plan.tp).count;
}

std::vector<RankTensors::Stretch> RankTensors::stretchesOf(const Parameter &parameter) const {
  const plan::WeightShape &shape = plan.weights[parameter.weight].shape;
  int64_t before = 0;
  for (size_t part = 0; part < parameter.part; ++part)
    before += shape.parts[part].on(rank, plan.tp).count;
  const plan::Range rows = parameter.rows.on(rank, plan.tp);
  const int64_t each = rows.count / shape.groups;
  std::vector<Stretch> stretches;
  for (int64_t group = 0; group < shape.groups; ++group) {
    const int64_t row = (before + (group * shape.rowsOn(rank, plan.tp))) / shape.groups;
    stretches.push_back(
        {{rows.begin + (group * each), each}, row * parameter.columns.on(rank, plan.tp).count});
  }
  return stretches;
}

void RankTensors::prepare(const Batch &batch, size_t call) {
  batch.requireValidFor(plan);
  const int64_t tokens = batch.tokens();
  const int64_t shardRows = batch.shardOf(rank, plan.tp).count;
  for (const auto &[role, pointers] : calls[call].tensors) {
    auto data = pointers.begin();
    for (const int index : plan.tensorsWith(role)) {
      const plan::Tensor &tensor = plan.tensors[index];
      // One more row shows a step that reads past the end.
      backend.fillWithNaN(
          *data, std::min(plan.bytesOf(tensor), plan.bytesOf(tensor, tokens + 1, shardRows + 1)));
      if (role == Role::Input || role == Role::OutputGradient)
        values.fillTensor(backend, tensor, batch, rank, plan.tp, plan.dtype, /*widen=*/false,
                          *data);
      ++data;
    }
  }
  if (const int64_t savedBytes = plan::savedBytes(plan, tokens, shardRows)) {
    reserveSaved(calls[call], savedBytes);
    backend.fillWithNaN(calls[call].saved.get(), savedBytes);
  }
  poison(backend, plan, plan::Arena::Scratch, batch, scratch);
  backend.synchronize();
}

void RankTensors::zeroGradients() {
  for (size_t index = 0; index < weightGradients.size(); ++index)
    if (weightGradients[index])
      backend.fill(weightGradients[index], elementsOf(plan.weights[index]) * floatBytes, 0);
  backend.synchronize();
}

tpo_tensors_t RankTensors::view(size_t call) const {
  const auto &tensors = calls[call].tensors;
  return {.struct_size = sizeof(tpo_tensors_t),
          .inputs = tensors.at(Role::Input).data(),
          .outputs = tensors.at(Role::Output).data(),
          .weights = weights.data(),
          .scratch = scratch,
          .scratch_bytes = plan.scratchBytes};
}

tpo_gradients_t RankTensors::gradients(size_t call) const {
  const auto &tensors = calls[call].tensors;
  return {.struct_size = sizeof(tpo_gradients_t),
          .outputs = tensors.at(Role::OutputGradient).data(),
          .inputs = tensors.at(Role::InputGradient).data(),
          .weights = weightGradients.data()};
}

std::span<std::byte> RankTensors::saved(size_t call) const {
  return {static_cast<std::byte *>(calls[call].saved.get()),
          static_cast<size_t>(calls[call].savedBytes)};
}

Slice RankTensors::download(const Batch &batch, size_t index, size_t call) const {
  const plan::Tensor &tensor = *resultTensorsOf(plan)[index];
  const plan::Shape &shape = tensor.shape;
  Slice slice{plan.elementOf(shape),
              batch.rowsOn(shape, rank, plan.tp),
              columnsOn(shape, rank, plan.tp),
              {}};
  slice.bytes.resize(slice.rows.count * shape.columnsOn(rank, plan.tp) * plan.elementBytes(shape));
  const auto &tensors = calls[call].tensors;
  if (tensor.role != Role::Output)
    index -= tensors.at(Role::Output).size();
  backend.copy(slice.bytes.data(), tensors.at(tensor.role)[index], std::ssize(slice.bytes));
  return slice;
}

Slice RankTensors::downloadGradient(const Parameter &parameter) const {
  const plan::Range columns = parameter.columns.on(rank, plan.tp);
  Slice slice{plan::DType::F32, parameter.rows.on(rank, plan.tp), {columns}, {}};
  slice.bytes.resize(slice.rows.count * columns.count * floatBytes);
  const int64_t rowBytes = columns.count * floatBytes;
  for (const auto &[rows, offset] : stretchesOf(parameter))
    backend.copy(slice.bytes.data() + ((rows.begin - slice.rows.begin) * rowBytes),
                 weightGradients[parameter.weight] + offset, rows.count * rowBytes);
  return slice;
}

} // namespace tpo::harness
