#include "core/Executable.h"

namespace tpo::runtime {

using plan::Tensor;

namespace {

constexpr int64_t tensorAlignmentBytes = 16;

std::unique_ptr<Kernels> createKernelsFor(const plan::Plan &plan, const Group &group) {
  if (plan.tp != group.size)
    throw Error(ErrorKind::InvalidArgument, "the plan is for tp=", plan.tp, ", but the group has ",
                group.size, " ranks; compile with --tp ", group.size);
  const auto available = static_cast<int64_t>(group.transport->sharedArena().size());
  if (plan.sharedBytes > available)
    throw Error(ErrorKind::InvalidArgument, "the plan needs ", plan.sharedBytes,
                " shared bytes, but the group was created with ", available);
  return group.device->createKernels(plan, group.rank);
}

void checkPointer(const void *pointer, int64_t alignmentBytes, const char *kind,
                  std::string_view name) {
  if (!pointer)
    throw Error(ErrorKind::InvalidArgument, kind, " '", name, "' is null");
  if (reinterpret_cast<uintptr_t>(pointer) % alignmentBytes != 0)
    throw Error(ErrorKind::InvalidArgument, kind, " '", name, "' is not aligned to ",
                alignmentBytes, " bytes");
}

} // namespace

Executable::Executable(std::shared_ptr<const plan::Plan> sharedPlan,
                       std::shared_ptr<Group> sharedGroup)
    : plan(std::move(sharedPlan)), group(std::move(sharedGroup)),
      kernels(createKernelsFor(*plan, *group)), runner(*group, *kernels), batch(*plan),
      addresses(plan->tensors.size()) {
  frame.shared = group->transport->sharedArena().data();
  const plan::Window noRows;
  for (const plan::Function &function : plan->functions) {
    frame.arguments.reserve(function.arguments.size());
    frame.weights.reserve(function.weights.size());
    auto &variants = prepared.emplace_back();
    for (const plan::Variant &variant : function.variants) {
      variants.emplace_back(plan::Binding(*plan, function, variant, noRows, group->rank), *kernels);
      group->device->reserveEvents(variant.steps.size());
    }
  }
}

int64_t Executable::bytesInBatch(const Tensor &tensor) const {
  const int64_t rows =
      tensor.shape.space == plan::RowSpace::Shard ? batch.shardRows[group->rank] : batch.tokens();
  return rows * tensor.shape.columnsOn(group->rank, plan->tp) * byteSize(plan->dtype);
}

void Executable::locateTensors(const tpo_tensors_t &tensors) {
  if (tensors.scratch_bytes < plan->scratchBytes)
    throw Error(ErrorKind::InvalidArgument, "the scratch memory has ", tensors.scratch_bytes,
                " bytes, but the plan needs ", plan->scratchBytes);
  if (plan->scratchBytes > 0)
    checkPointer(tensors.scratch, plan::bufferAlignmentBytes, "field", "scratch");
  frame.scratch = static_cast<std::byte *>(tensors.scratch);

  for (size_t index = 0; index < plan->weights.size(); ++index)
    checkPointer(tensors.weights ? tensors.weights[index] : nullptr, tensorAlignmentBytes, "weight",
                 plan->weights[index].names.front());

  size_t inputs = 0;
  size_t outputs = 0;
  for (size_t index = 0; index < plan->tensors.size(); ++index) {
    const Tensor &tensor = plan->tensors[index];
    if (tensor.role == Tensor::Role::Temporary) {
      addresses[index] = frame.scratch + tensor.offsetBytes;
      continue;
    }
    const bool isInput = tensor.role == Tensor::Role::Input;
    void *pointer = nullptr;
    // A valid plan never writes an input.
    if (isInput && tensors.inputs)
      pointer = const_cast<void *>(tensors.inputs[inputs++]);
    if (!isInput && tensors.outputs)
      pointer = tensors.outputs[outputs++];
    if (bytesInBatch(tensor) > 0)
      checkPointer(pointer, tensorAlignmentBytes, isInput ? "input" : "output", tensor.name);
    addresses[index] = static_cast<std::byte *>(pointer);
  }
}

void Executable::enqueueCall(const plan::Call &call, const tpo_tensors_t &tensors) {
  frame.arguments.clear();
  for (const int tensor : call.arguments)
    frame.arguments.push_back(addresses[tensor]);
  frame.weights.clear();
  for (const int weight : call.weights)
    frame.weights.push_back(tensors.weights[weight]);

  const plan::Function &function = plan->functions[call.function];
  plan::Window window;
  for (auto cursor = windowsOf(*plan, function, batch.shardRows); cursor.next(window);) {
    const size_t variant = function.variantIndexFor(window.tokens.count);
    runner.run({*plan, function, function.variants[variant], window, group->rank},
               prepared[call.function][variant], frame);
  }
}

void Executable::breakGroup(const Error &cause) {
  if (!group->failure) {
    group->failure = cause;
    group->transport->abandon();
  }
  for (size_t index = 0; index < plan->tensors.size(); ++index)
    if (const Tensor &tensor = plan->tensors[index];
        tensor.role == Tensor::Role::Output && bytesInBatch(tensor) > 0)
      group->device->fillWithNaN(addresses[index], bytesInBatch(tensor));
  group->device->endCall();
}

void Executable::launch(const tpo_batch_t &request, const tpo_tensors_t &tensors, void *stream) {
  batch.assign(request);
  locateTensors(tensors);

  group->device->beginCall(stream);
  try {
    if (const std::optional<Error> &failure = group->failure)
      throw Error(*failure);
    if (batch.tokens() > 0) {
      kernels->setSequences(batch.sequenceStarts, {});
      for (const plan::Call &call : plan->calls)
        enqueueCall(call, tensors);
    }
  } catch (const Error &error) {
    breakGroup(error);
    throw;
  } catch (const std::exception &error) {
    breakGroup(Error(ErrorKind::Device, error.what()));
    throw;
  }
  group->device->endCall();
}

} // namespace tpo::runtime
