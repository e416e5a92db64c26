#include "executor/CustomCalls.h"

#include "executor/ElementTypes.h"
#include "kernels/custom_call/CustomCall.h"
#include "plan/flow/Flow.h"

namespace tpo::runtime {
namespace {

using kernels::CustomCall;

void addUses(const plan::Function &function, TargetUses &uses) {
  for (const plan::Variant &variant : function.variants)
    for (const plan::Step &step : variant.steps)
      if (const CustomCall *kernel = kernels::customCallOf(step.operation)) {
        TargetUse &use = uses[std::get<plan::Launch>(step.operation)[kernel->target]];
        (kernel->isBackward ? use.callsBackward : use.callsForward) = true;
      }
}

TargetUses usesIn(const plan::Plan &plan, std::vector<plan::Call> plan::Plan::*calls) {
  TargetUses uses;
  for (const plan::Plan *program : programsOf(plan)) {
    std::vector<bool> isSeen(program->functions.size());
    for (const plan::Call &call : program->*calls)
      if (!isSeen[call.function]) {
        isSeen[call.function] = true;
        addUses(program->functions[call.function], uses);
      }
  }
  return uses;
}

/// One of the lists in a tpo_custom_call_t.
class MatrixList {
public:
  MatrixList() = default;
  MatrixList(const Arguments &arguments, std::span<const plan::BufferOperand> operands);
  MatrixList(const MatrixList &) = delete;
  MatrixList &operator=(const MatrixList &) = delete;

  void set(size_t index, const tpo_matrix_t &matrix) {
    matrices[index] = matrix;
    pointers[index] = &matrices[index];
    count = static_cast<int32_t>(index + 1);
  }

  std::array<const tpo_matrix_t *, CustomCall::maxOperands> pointers{};
  /// Up to the last that is set.
  int32_t count = 0;

private:
  std::array<tpo_matrix_t, CustomCall::maxOperands> matrices;
};

MatrixList::MatrixList(const Arguments &arguments, std::span<const plan::BufferOperand> operands) {
  for (size_t index = 0; index < operands.size(); ++index)
    if (arguments.has(operands[index])) {
      const BoundOperand &operand = arguments.at(operands[index]);
      set(index, {.struct_size = sizeof(tpo_matrix_t),
                  .data = operand.matrix.data,
                  .dtype = dtypeOf(operand.element),
                  .rows = arguments.rows,
                  .columns = operand.matrix.columns,
                  .pitch = operand.matrix.pitch,
                  .first_column = operand.share.local.begin});
    }
}

} // namespace

TargetUses targetsOf(const plan::Plan &plan) {
  TargetUses uses;
  for (const plan::Plan *program : programsOf(plan))
    for (const plan::Function &function : program->functions)
      addUses(function, uses);
  return uses;
}

/// The launcher of one step.
class CustomCalls::Site {
public:
  Site(CustomCalls &owner, const plan::Binding &binding, const plan::Step &step)
      : owner(owner), kernel(*kernels::customCallOf(step.operation)),
        launch(std::get<plan::Launch>(step.operation)), name(launch[kernel.target]),
        opaque(launch[kernel.opaque]), target(owner.targets.at(name)) {
    const int tp = binding.plan.tp;
    for (const plan::WeightOperand weight : kernel.weights) {
      if (!launch.has(weight))
        break;
      const plan::WeightShape &shape = binding.function.weights[launch[weight]];
      const plan::Range columns = shape.columns.on(binding.rank, tp);
      weightShapes.push_back({.struct_size = sizeof(tpo_matrix_t),
                              .dtype = dtypeOf(binding.plan.elementOf(shape)),
                              .rows = shape.rowsOn(binding.rank, tp),
                              .columns = columns.count,
                              .pitch = columns.count,
                              .first_row = shape.parts.front().on(binding.rank, tp).begin,
                              .first_column = columns.begin});
    }
    if (kernel.mixesTokens())
      sequences = owner.kernels.needSequenceTables(owner.plan.maxTokens);
  }

  void operator()(const Arguments &arguments) const {
    const MatrixList inputs(arguments, kernel.inputs);
    const MatrixList outputs(arguments, kernel.outputs);
    const MatrixList inputGrads(arguments, kernel.inputGrads);
    MatrixList weights;
    MatrixList weightGrads;
    for (size_t index = 0; index < weightShapes.size(); ++index) {
      const BoundOperand &weight = arguments.at(kernel.weights[index]);
      tpo_matrix_t matrix = weightShapes[index];
      matrix.data = weight.matrix.data;
      weights.set(index, matrix);
      matrix.data = weight.gradient;
      matrix.dtype = TPO_F32;
      if (weight.gradient != nullptr)
        weightGrads.set(index, matrix);
    }

    const bool isBackward = kernel.isBackward;
    const tpo_custom_call_t call{
        .struct_size = sizeof(call),
        .opaque = opaque.c_str(),
        .input_count = inputs.count,
        .weight_count = weights.count,
        .output_count = std::max(outputs.count, static_cast<int32_t>(launch[kernel.outputCount])),
        .inputs = inputs.pointers.data(),
        .weights = weights.pointers.data(),
        .outputs = isBackward ? nullptr : outputs.pointers.data(),
        .output_gradients = isBackward ? outputs.pointers.data() : nullptr,
        .input_gradients = isBackward ? inputGrads.pointers.data() : nullptr,
        .weight_gradients = isBackward ? weightGrads.pointers.data() : nullptr,
        .batch = kernel.mixesTokens() ? &owner.current->batch : nullptr,
        .sequence_count = sequences.count,
        .sequence_starts = sequences.starts,
        .positions = sequences.positions,
        .stream = owner.current->stream};
    if (const int status = (isBackward ? target.backward : target.forward)(target.context, &call))
      throw Error(ErrorKind::Device, "the ", isBackward ? "backward" : "forward",
                  " function of the target '", name, "' returned ", status);
  }

private:
  const CustomCalls &owner;
  const CustomCall &kernel;
  const plan::Launch &launch;
  std::string name;
  std::string opaque;
  const tpo_target_t &target;
  /// With no addresses.
  std::vector<tpo_matrix_t> weightShapes;
  SequenceTables sequences;
};

CustomCalls::CustomCalls(const plan::Plan &plan, Kernels &kernels)
    : plan(plan), kernels(kernels), ofForwardPass(usesIn(plan, &plan::Plan::calls)),
      ofBackwardPass(usesIn(plan, &plan::Plan::backwardCalls)) {
  for (const plan::Plan *program : programsOf(plan))
    for (const plan::Function &function : program->functions) {
      TargetUses uses;
      addUses(function, uses);
      if (!uses.empty())
        callers.insert(&function);
      for (const auto &[name, use] : uses)
        targets.try_emplace(name);
    }
}

Launcher CustomCalls::prepare(const plan::Binding &binding, const plan::Step &step) {
  return Site(*this, binding, step);
}

void CustomCalls::setTarget(std::string_view name, const tpo_target_t &target) {
  if (const auto found = targets.find(name); found != targets.end()) {
    found->second = target;
    return;
  }
  std::string known;
  for (const auto &[other, functions] : targets)
    known += concat(known.empty() ? "'" : ", '", other, "'");
  throw Error(ErrorKind::InvalidArgument, "the plan does not call the target '", name,
              "'; it calls ", known.empty() ? "none" : known);
}

void CustomCalls::requireTargets(const Pass &pass) const {
  for (const auto &[name, use] : pass.isBackward() ? ofBackwardPass : ofForwardPass) {
    const tpo_target_t &target = targets.at(name);
    const bool lacksForward = use.callsForward && target.forward == nullptr;
    if (lacksForward || (use.callsBackward && target.backward == nullptr))
      throw Error(ErrorKind::InvalidArgument, "the plan calls the ",
                  lacksForward ? "forward" : "backward", " function of the target '", name,
                  "', which is not registered; call tpo_executable_set_target");
  }
}

} // namespace tpo::runtime
