#include "executor/TensorTable.h"

#include "plan/flow/Flow.h"
#include "support/Error.h"

#include <array>

namespace tpo::runtime {
namespace {

using Role = plan::Tensor::Role;

constexpr int64_t tensorAlignmentBytes = 16;
/// A prime, since allocators hand out multiples of powers of two.
constexpr size_t ownedCacheSize = 16381;

/// The caller's tensors of one role, in the plan's order.
struct CallerList {
  Role role;
  const char *kind;
  const void *const *pointers;
  size_t taken = 0;

  std::byte *next() {
    // A valid plan never writes what the caller passes as const.
    return pointers ? static_cast<std::byte *>(const_cast<void *>(pointers[taken++])) : nullptr;
  }
};

} // namespace

TensorTable::TensorTable(const plan::Plan &plan, int rank, const Device &device)
    : plan(plan), rank(rank), device(device), owned(ownedCacheSize),
      isUsedByBackward(plan.tensors.size()), addresses(plan.tensors.size()), rounded(plan, rank) {
  for (const plan::Plan *program : programsOf(plan))
    packings.emplace_back(*program);
  for (const plan::Call &call : plan.backwardCalls)
    for (const int tensor : call.arguments)
      isUsedByBackward[tensor] = true;
  resultSpans.reserve(plan.tensors.size() + plan.weights.size());
}

void TensorTable::locate(const Pass &pass, const Batch &batch, bool flows) {
  checkArenas(pass, batch, flows);
  for (size_t index = 0; index < plan.weights.size(); ++index)
    checkPointer(pass.tensors.weights ? pass.tensors.weights[index] : nullptr, tensorAlignmentBytes,
                 "weight", plan.weights[index].names.front());
  resultSpans.clear();
  locateActivations(pass, batch);
  rounded.assign(pass.gradients);
  if (pass.gradients)
    locateGradients(*pass.gradients);
}

void TensorTable::checkPointer(const void *pointer, int64_t alignmentBytes, const char *kind,
                               std::string_view name) {
  const auto address = reinterpret_cast<uintptr_t>(pointer);
  if (!pointer)
    throw Error(ErrorKind::InvalidArgument, kind, " '", name, "' is null");
  if (address % alignmentBytes != 0)
    throw Error(ErrorKind::InvalidArgument, kind, " '", name, "' is not aligned to ",
                alignmentBytes, " bytes");
  const void *&known = owned[address % ownedCacheSize];
  if (known != pointer && !device.owns(pointer))
    throw Error(ErrorKind::InvalidArgument, kind, " '", name,
                "' is not in the memory of this rank's GPU; move it there");
  known = pointer;
}

void TensorTable::checkArenas(const Pass &pass, const Batch &batch, bool flows) {
  packedBytes = 0;
  for (plan::ScratchLayout &each : packings)
    packedBytes = std::max(packedBytes, each.packFor(batch.tokens()));
  const plan::ScratchLayout &packing = flows ? packings.back() : packings.front();
  if (pass.tensors.scratch_bytes < packedBytes)
    throw Error(ErrorKind::InvalidArgument, "the scratch memory has ", pass.tensors.scratch_bytes,
                " bytes, but this batch needs ", packedBytes, "; ", plan.scratchBytes,
                " serve any batch");
  if (packedBytes > 0)
    checkPointer(pass.tensors.scratch, plan::bufferAlignmentBytes, "field", "scratch");
  scratchMemory = {static_cast<std::byte *>(pass.tensors.scratch),
                   pass.tensors.scratch_bytes < plan.scratchBytes ? &packing : nullptr};

  const int64_t savedBytes = plan::savedBytes(plan, batch.tokens(), batch.shardRows[rank]);
  if (pass.savedBytes < savedBytes)
    throw Error(ErrorKind::InvalidArgument, "the saved memory has ", pass.savedBytes,
                " bytes, but this batch needs ", savedBytes,
                "; ask tpo_plan_get_saved_bytes for each batch");
  if (savedBytes > 0)
    checkPointer(pass.saved, plan::bufferAlignmentBytes, "argument", "saved");
}

void TensorTable::locateActivations(const Pass &pass, const Batch &batch) {
  const tpo_gradients_t gradients = pass.gradients ? *pass.gradients : tpo_gradients_t{};
  std::array lists{CallerList{Role::Input, "input", pass.tensors.inputs},
                   CallerList{Role::Output, "output", pass.tensors.outputs},
                   CallerList{Role::OutputGradient, "output gradient", gradients.outputs},
                   CallerList{Role::InputGradient, "input gradient", gradients.inputs}};
  const Role resultRole = pass.isBackward() ? Role::InputGradient : Role::Output;
  const int64_t shardRows = batch.shardRows[rank];
  auto *nextSaved = static_cast<std::byte *>(pass.saved);

  for (size_t index = 0; index < plan.tensors.size(); ++index) {
    const plan::Tensor &tensor = plan.tensors[index];
    if (tensor.role == Role::Temporary) {
      addresses[index] = scratchMemory.at(tensor.offsetBytes);
      continue;
    }
    if (tensor.role == Role::Saved) {
      addresses[index] = nextSaved;
      nextSaved += plan.bytesOf(tensor, batch.tokens(), shardRows);
      continue;
    }
    CallerList &list = *std::ranges::find(lists, tensor.role, &CallerList::role);
    addresses[index] = list.next();
    const bool isUsed = pass.isBackward()
                            ? isUsedByBackward[index]
                            : tensor.role == Role::Input || tensor.role == Role::Output;
    const int64_t bytes = batch.rowsOf(plan, static_cast<int>(index), rank) *
                          tensor.shape.columnsOn(rank, plan.tp) * plan.elementBytes(tensor.shape);
    if (!isUsed || bytes == 0)
      continue;
    checkPointer(addresses[index], tensorAlignmentBytes, list.kind, tensor.name);
    if (tensor.role == resultRole)
      resultSpans.emplace_back(addresses[index], bytes);
  }
}

void TensorTable::locateGradients(const tpo_gradients_t &gradients) {
  for (size_t index = 0; index < plan.weights.size(); ++index) {
    const plan::Weight &weight = plan.weights[index];
    if (weight.gradient == plan::Gradient::None)
      continue;
    if (const RoundedGradient &narrow = rounded[index]; narrow.data != nullptr) {
      checkPointer(narrow.data, tensorAlignmentBytes, "the gradient of weight",
                   weight.names.front());
      resultSpans.emplace_back(static_cast<std::byte *>(narrow.data), narrow.bytes);
      continue;
    }
    float *gradient = gradients.weights ? gradients.weights[index] : nullptr;
    checkPointer(gradient, tensorAlignmentBytes, "the gradient of weight", weight.names.front());
    const int64_t floats =
        weight.shape.rowsOn(rank, plan.tp) * weight.shape.columns.on(rank, plan.tp).count;
    resultSpans.push_back(std::as_writable_bytes(std::span(gradient, floats)));
  }
}

} // namespace tpo::runtime
