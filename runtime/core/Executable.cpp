#include "core/Executable.h"

namespace tpo::runtime {
namespace {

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

} // namespace

Executable::Executable(std::shared_ptr<const plan::Plan> sharedPlan,
                       std::shared_ptr<Group> sharedGroup)
    : plan(std::move(sharedPlan)), group(std::move(sharedGroup)),
      kernels(createKernelsFor(*plan, *group)), runner(*group, *kernels),
      gradientSum(*plan, *group, *kernels), batch(*plan), table(*plan, group->rank) {
  frame.shared = group->transport->sharedArena().data();
  const plan::Window noRows;
  for (const plan::Function &function : plan->functions) {
    frame.arguments.reserve(function.arguments.size());
    frame.weights.reserve(function.weights.size());
    frame.gradients.reserve(function.weights.size());
    auto &variants = prepared.emplace_back();
    for (const plan::Variant &variant : function.variants) {
      variants.emplace_back(plan::Binding(*plan, function, variant, noRows, group->rank), *kernels);
      group->device->reserveEvents(variant.steps.size());
    }
  }
}

void Executable::setAttention(tpo_attention_fn callback, void *context) {
  if (!callback) {
    frame.attention = nullptr;
    engineAttention.reset();
    return;
  }
  if (plan->isTraining())
    throw Error(ErrorKind::Unsupported, "a training plan cannot use the engine's attention, whose ",
                "gradient it does not know; compile with --mode infer");
  frame.attention =
      std::bind_front(&EngineAttention::run, &engineAttention.emplace(callback, context));
}

void Executable::launch(const tpo_batch_t &request, const tpo_tensors_t &tensors, void *stream) {
  if (plan->isTraining())
    throw Error(ErrorKind::InvalidArgument,
                "the plan is for training; call tpo_executable_forward, with memory to save into");
  run({request, tensors, stream});
}

void Executable::run(const Pass &pass) {
  accept(pass);
  group->device->beginCall(pass.stream);
  try {
    if (const std::optional<Error> &failure = group->failure)
      throw Error(*failure);
    enqueuePass(pass);
  } catch (const Error &error) {
    breakGroup(error);
    throw;
  } catch (const std::exception &error) {
    breakGroup(Error(ErrorKind::Device, error.what()));
    throw;
  }
  group->device->endCall();
}

void Executable::accept(const Pass &pass) {
  if (pass.isBackward() && !plan->isTraining())
    throw Error(ErrorKind::InvalidArgument, "the plan has no backward; compile with --mode train");
  batch.assign(pass.batch);
  if (!batch.firstPositions.empty() && !engineAttention)
    throw Error(ErrorKind::InvalidArgument, "a sequence starts after position 0, but the built-in ",
                "attention has no earlier tokens to see; call tpo_executable_set_attention");
  table.locate(pass, batch);
}

void Executable::enqueuePass(const Pass &pass) {
  if (batch.tokens() == 0) {
    // An output that still has a row is a sum over no tokens. Gradients gain nothing.
    kernels->useLane(plan::computeLane, /*isBesideGroup=*/false);
    if (!pass.isBackward())
      for (const std::span<std::byte> total : table.results())
        kernels->zero(total.data(), std::ssize(total));
    return;
  }
  frame.scratch = static_cast<std::byte *>(pass.tensors.scratch);
  kernels->setSequences(batch.sequenceStarts, batch.firstPositions);
  if (engineAttention)
    engineAttention->begin(pass);

  if (pass.gradients)
    gradientSum.keepOneCopy(pass.gradients->weights);
  for (const plan::Call &call : pass.isBackward() ? plan->backwardCalls : plan->calls)
    enqueueCall(call, pass);
  if (pass.gradients)
    gradientSum.sum(pass.gradients->weights, frame.scratch);
}

void Executable::enqueueCall(const plan::Call &call, const Pass &pass) {
  frame.arguments.clear();
  for (const int tensor : call.arguments)
    frame.arguments.push_back(table.address(tensor));
  frame.weights.clear();
  frame.gradients.clear();
  for (const int weight : call.weights) {
    const bool learns = pass.gradients && plan->weights[weight].gradient != plan::Gradient::None;
    frame.weights.push_back(pass.tensors.weights[weight]);
    frame.gradients.push_back(learns ? pass.gradients->weights[weight] : nullptr);
  }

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
  for (const std::span<std::byte> result : table.results())
    group->device->fillWithNaN(result.data(), std::ssize(result));
  group->device->endCall();
}

} // namespace tpo::runtime
