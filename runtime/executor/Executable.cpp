#include "executor/Executable.h"

#include "kernels/custom_call/CustomCall.h"
#include "plan/json/PlanJson.h"
#include "support/Digest.h"
#include "transport/ControlBlock.h"
#include "transport/PeerMemory.h"
#include "transport/ReadyFlags.h"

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
  return group.device->createKernels(plan);
}

std::vector<std::vector<PreparedLaunches>>
prepareLaunches(const plan::Plan &plan, int rank, Kernels &kernels, CustomCalls &customCalls) {
  const plan::Window noRows;
  std::vector<std::vector<PreparedLaunches>> functions;
  for (const plan::Function &function : plan.functions) {
    auto &variants = functions.emplace_back();
    for (const plan::Variant &variant : function.variants) {
      PreparedLaunches &launches = variants.emplace_back(variant.steps.size());
      const plan::Binding binding(plan, function, variant, noRows, rank);
      for (size_t index = 0; index < launches.size(); ++index) {
        const plan::Step &step = variant.steps[index];
        if (plan::isAnyOf<plan::Launch>(step.operation))
          launches[index].emplace(binding, step, kernels);
        if (kernels::customCallOf(step.operation) != nullptr)
          launches[index]->launcher = customCalls.prepare(binding, step);
      }
    }
  }
  return functions;
}

Ordering orderingFor(Transport &transport) {
  if (transport.isTwoSided())
    return Ordering::Explicit;
  return transport.readyFlags() ? Ordering::Polled : Ordering::Planned;
}

} // namespace

Executable::Executable(std::shared_ptr<const plan::Plan> sharedPlan,
                       std::shared_ptr<Group> sharedGroup)
    : plan(std::move(sharedPlan)), group(std::move(sharedGroup)),
      kernels(createKernelsFor(*plan, *group)), customCalls(*plan, *kernels),
      runner(*group, *kernels), gradientSum(*plan, *group, *kernels),
      planDigest(Digest().add(plan::toJson(*plan)).value()), buckets(*plan, *group), batch(*plan),
      table(*plan, group->rank, *group->device) {
  kernels->setAbortFlag(group->abortFlag());
  frame.shared = group->transport->sharedArena().data();
  for (const plan::Plan *source : programsOf(*plan))
    programs.push_back({*source, plan::findHead(*source),
                        prepareLaunches(*source, group->rank, *kernels, customCalls),
                        prepare(*source, orderingFor(*group->transport))});
  if (!plan->flows.empty())
    flowTensors.emplace(*plan, *group);
  for (const Program &each : programs)
    for (const plan::Function &function : each.plan.functions) {
      frame.arguments.reserve(function.arguments.size());
      frame.weights.reserve(function.weights.size());
      frame.gradients.reserve(function.weights.size());
      frame.roundedGradients.reserve(function.weights.size());
      for (const plan::Variant &variant : function.variants)
        group->device->reserveEvents(variant.steps.size());
    }
}

Executable::PreparedFunctions Executable::prepare(const plan::Plan &source,
                                                  Ordering ordering) const {
  const plan::Window noRows;
  const PeerMemory *peers = group->transport->peerMemory();
  const plan::DirectSupport support = peers ? peers->support() : plan::DirectSupport::None;
  PreparedFunctions functions;
  for (const plan::Function &function : source.functions) {
    auto &variants = functions.emplace_back();
    for (const plan::Variant &variant : function.variants)
      variants.emplace_back(plan::Binding(source, function, variant, noRows, group->rank), *kernels,
                            ordering, support);
  }
  return functions;
}

void Executable::setAttention(tpo_attention_fn callback, void *context, uint32_t features) {
  if (!callback) {
    frame.attention = nullptr;
    engineAttention.reset();
    return;
  }
  if (plan->isTraining())
    throw Error(ErrorKind::Unsupported, "a training plan cannot use the engine's attention, whose ",
                "gradient it does not know; compile with --mode infer");
  requireFeatures(attentionsOf(*plan, group->rank), features);
  frame.attention =
      std::bind_front(&EngineAttention::run, &engineAttention.emplace(callback, context));
}

void Executable::launch(const tpo_batch_t &request, const tpo_tensors_t &tensors, void *stream) {
  if (plan->isTraining())
    throw Error(ErrorKind::InvalidArgument,
                "the plan is for training; call tpo_executable_forward, with memory to save into");
  run({request, tensors, stream});
}

void Executable::orBreakGroup(std::span<const std::span<std::byte>> results, const auto &enqueue) {
  const auto breakGroup = [&](const Error &cause) {
    group->fail(cause);
    for (const std::span<std::byte> result : results)
      group->device->fillWithNaN(result.data(), std::ssize(result));
    return *group->failure();
  };
  try {
    enqueue();
  } catch (const Error &error) {
    throw breakGroup(error);
  } catch (const std::exception &error) {
    throw breakGroup(Error(ErrorKind::Device, error.what()));
  }
}

void Executable::run(const Pass &pass) {
  Device &device = *group->device;
  const ProfilerRange range(device, pass.isBackward() ? "tpo backward" : "tpo forward");
  const CallScope scope(device, pass.stream);
  accept(pass);
  if (device.isCapturing())
    return capturePass(pass);

  orBreakGroup(table.results(), [&] {
    group->checkLaunch({pass.isBackward() ? Claim::Kind::Backward : Claim::Kind::Forward,
                        programDigest(), batch.digest(), batch.tokens()});
    describeBatch();
    enqueuePass(pass, program->prepared);
    group->seal(table.results());
  });
}

void Executable::capturePass(const Pass &pass) {
  if (!engineAttention && !kernels->canReplayAttention())
    throw Error(ErrorKind::Unsupported, "on this GPU, the built-in attention cannot be replayed; ",
                "launch without a CUDA graph, or call tpo_executable_set_attention");
  kernels->boundSequences(buckets.sequencesToCapture(pass.batch, batch), batch.tokens());
  if (program->capturable.empty())
    program->capturable = prepare(program->plan, Ordering::Explicit);

  orBreakGroup(table.results(), [&] {
    group->checkLaunch({Claim::Kind::Capture, programDigest(), batch.digest(), batch.tokens()});
    buckets.add(pass.batch, batch);
    buckets.clearPadding(plan::Tensor::Role::Input, table, batch);
    group->beginCapture();
    enqueuePass(pass, program->capturable);
    group->endCapture();
    buckets.clearPadding(plan::Tensor::Role::Output, table, batch);
    group->seal(table.results());
  });
}

void Executable::prepareReplay(int64_t bucketTokens, const tpo_batch_t &request, void *stream) {
  const CallScope scope(*group->device, stream);
  if (group->device->isCapturing())
    throw Error(ErrorKind::InvalidArgument,
                "the stream is capturing; prepare each replay outside the graph");
  accept(request);
  buckets.check(bucketTokens, request, batch);

  orBreakGroup({}, [&] {
    const int64_t tokens = batch.tokens();
    batch.padTo(bucketTokens);
    group->checkLaunch({Claim::Kind::Replay, planDigest, batch.digest(), tokens});
    describeBatch();
    buckets.setTokens(tokens);
  });
}

void Executable::accept(const tpo_batch_t &request) {
  batch.assign(request);
  if (!batch.firstPositions.empty() && !engineAttention)
    throw Error(ErrorKind::InvalidArgument, "a sequence starts after position 0, but the built-in ",
                "attention has no earlier tokens to see; call tpo_executable_set_attention");
}

void Executable::accept(const Pass &pass) {
  if (pass.isBackward() && !plan->isTraining())
    throw Error(ErrorKind::InvalidArgument, "the plan has no backward; compile with --mode train");
  customCalls.requireTargets(pass);
  accept(pass.batch);
  // The engine's attention takes whole batches.
  const bool flows = !engineAttention && !avoidsFlow && programFor(*plan, batch.tokens()).isFlowing;
  program = flows ? &programs.back() : &programs.front();
  table.locate(pass, batch, flows);
  if (flows)
    flowTensors->locate(pass, batch, table);
}

void Executable::describeBatch() {
  if (batch.tokens() > 0)
    kernels->setSequences(batch.sequenceStarts, batch.firstPositions);
  if (batch.choosesLogits)
    kernels->setChosenRows(batch.logitRows);
}

void Executable::keepChosenRows(const plan::Head &head) {
  if (batch.logitRows.empty())
    return;
  const int64_t columns = program->plan.tensors[head.input].shape.columnsOn(group->rank, plan->tp);
  kernels->useLane(plan::computeLane, /*isBesideGroup=*/false);
  kernels->keepChosenRows({addressOf(head.input), columns, columns}, std::ssize(batch.logitRows));
}

void Executable::enqueuePass(const Pass &pass, const PreparedFunctions &functions) {
  if (batch.tokens() == 0) {
    // An output that still has a row is a sum over no tokens. Gradients gain nothing.
    kernels->useLane(plan::computeLane, /*isBesideGroup=*/false);
    if (!pass.isBackward())
      for (const std::span<std::byte> total : table.results())
        kernels->zero(total.data(), std::ssize(total));
    table.roundedGradients().finish(*kernels);
    return;
  }
  frame.scratch = table.scratch();
  if (engineAttention)
    engineAttention->begin(pass);
  customCalls.begin(pass);

  if (pass.gradients) {
    gradientSum.keepOneCopy(pass.gradients->weights);
    table.roundedGradients().begin(*kernels);
  }
  if (isFlowing()) {
    group->noteCall(pass.isBackward(), 0);
    flowTensors->reshard(Resharding::Direction::ToFlow, pass, batch, table);
  }
  const std::span<const int64_t> shardRows =
      isFlowing() ? flowTensors->shardRows() : batch.shardRows;
  const std::vector<plan::Call> &calls =
      pass.isBackward() ? program->plan.backwardCalls : program->plan.calls;
  for (size_t index = 0; index < calls.size(); ++index) {
    group->noteCall(pass.isBackward(), index);
    const bool isChosen = batch.choosesLogits && program->head && index + 1 == calls.size();
    if (isChosen)
      keepChosenRows(*program->head);
    enqueueCall(calls[index], isChosen ? batch.logitShardRows : shardRows, pass, functions);
  }
  if (isFlowing())
    flowTensors->reshard(Resharding::Direction::ToCaller, pass, batch, table);
  if (pass.gradients) {
    table.roundedGradients().finish(*kernels);
    gradientSum.sum(pass.gradients->weights,
                    {frame.scratch.data, static_cast<size_t>(table.scratchBytes())});
  }
}

void Executable::enqueueCall(const plan::Call &call, std::span<const int64_t> shardRows,
                             const Pass &pass, const PreparedFunctions &functions) {
  frame.arguments.clear();
  for (const int tensor : call.arguments)
    frame.arguments.push_back(addressOf(tensor));
  frame.weights.clear();
  frame.gradients.clear();
  frame.roundedGradients.clear();
  for (const int weight : call.weights) {
    RoundedGradient &rounded = table.roundedGradients()[weight];
    const bool learns = pass.gradients && plan->weights[weight].gradient != plan::Gradient::None &&
                        rounded.data == nullptr;
    frame.roundedGradients.push_back(&rounded);
    frame.weights.push_back(pass.tensors.weights[weight]);
    frame.gradients.push_back(learns ? pass.gradients->weights[weight] : nullptr);
  }

  const plan::Function &function = program->plan.functions[call.function];
  const ProfilerRange range(*group->device, function.name.c_str());
  plan::Window window;
  for (auto cursor = windowsOf(program->plan, function, shardRows); cursor.next(window);) {
    const size_t variant = function.variantIndexFor(window.tokens.count);
    runner.run({program->plan, function, function.variants[variant], window, group->rank},
               functions[call.function][variant], program->launches[call.function][variant], frame);
  }
  // A thread that went on might launch a kernel that spins for the rows of one that is still in the
  // engine's code. If that code loaded a module or synchronized, it would wait for the kernel.
  if (ReadyFlags *flags = group->transport->readyFlags();
      flags != nullptr && customCalls.isAnyIn(function))
    flags->leave();
}

} // namespace tpo::runtime
