#include "executor/steps/StepOperands.h"

#include "kernels/attention/Attention.h"
#include "plan/fusion/Direct.h"

#include <utility>

namespace tpo::runtime {

using namespace plan;

namespace {

BoundOperand shapeOfWeight(const Binding &binding, WeightIndex index) {
  const WeightShape &shape = binding.function.weights[index];
  const Extent &rows = shape.parts.front();
  const int64_t columns = shape.columns.on(binding.rank, binding.plan.tp).count;
  return {.matrix = {nullptr, columns, columns},
          .element = binding.plan.elementOf(shape),
          .share = {rows.on(binding.rank, binding.plan.tp), rows.size}};
}

BoundOperand shapeOfView(const Binding &binding, View view) {
  const Shape &shape = binding.shapeOf(view.buffer);
  const Extent &first = shape.parts[std::max(view.part, 0)];
  const Range columns = binding.columnsOf(view);
  const int64_t pitch = binding.pitchOf(view.buffer);
  BoundOperand operand{.matrix = {nullptr, columns.count, pitch},
                       .element = binding.plan.elementOf(shape),
                       .share = {first.on(binding.rank, binding.plan.tp), first.size},
                       .firstColumn = columns.begin};
  if (shape.groups > 1)
    operand.interleaving = {static_cast<int32_t>(columns.count / shape.groups),
                            static_cast<int32_t>((pitch - columns.count) / shape.groups)};
  return operand;
}

Arguments shapesOf(const Binding &binding, const Launch &launch) {
  Arguments shapes(*launch.kernel, launch.attributes);
  for (size_t index = 0; index < launch.operands.size(); ++index)
    if (const View view = launch.operands[index]; view.isPresent())
      shapes.operands[index] = launch.kernel->operands[index].isWeight()
                                   ? shapeOfWeight(binding, view.buffer)
                                   : shapeOfView(binding, view);
  return shapes;
}

/// Steps that add to one gradient run in the order in which they are enqueued.
void takeRounded(RoundedGradient &gradient, BoundOperand &operand) {
  operand.roundedGradient = gradient.data;
  operand.isGradientUnset = std::exchange(gradient.isUnset, false);
}

} // namespace

PreparedLaunch::PreparedLaunch(const Binding &binding, const Step &step, Kernels &kernels)
    : arguments(shapesOf(binding, std::get<Launch>(step.operation))),
      launcher(kernels.prepare(arguments, step.lane)),
      isAttention(launchOf(kernels::attention, step.operation) != nullptr) {}

StepOperands::StepOperands(int tp) {
  partials.reserve(tp);
  runs.reserve(limits::runs);
}

void StepOperands::bind(const Binding &binding, const Frame &frame) {
  bound = &binding;
  memory = &frame;
}

std::array<int, 2> StepOperands::locate(const Step &step, Arguments &arguments) {
  const auto &launch = std::get<Launch>(step.operation);
  std::array sides{View::absent, View::absent};
  arguments.rows = bound->rowCount(step.rows);
  if (arguments.rows == 0)
    return sides;

  if (launch.rowCount.isPresent())
    arguments.rowCount = static_cast<const int32_t *>(matrixAt(launch.rowCount, 0).data);

  const bool takesRuns = launch.kernel->traits.rowMode == RowMode::Runs;
  const auto firstRowOf = [&](int buffer) {
    return takesRuns ? bound->windowRow(buffer) : bound->firstRow(buffer, step.rows);
  };
  for (size_t index = 0; index < launch.operands.size(); ++index) {
    const OperandSpec &spec = launch.kernel->operands[index];
    const View view = launch.operands[index];
    BoundOperand &operand = arguments.operands[index];
    if (spec.access == Access::ReadPeers) {
      findPartials(arguments[spec.like], view, view.isPresent() ? firstRowOf(view.buffer) : 0);
      arguments.partials = partials;
    } else if (view.isPresent() && spec.isWeight()) {
      operand.matrix.data = const_cast<void *>(memory->weights[view.buffer]);
      operand.gradient = memory->gradients[view.buffer];
      if (spec.access == Access::Gradient && !memory->roundedGradients.empty())
        takeRounded(*memory->roundedGradients[view.buffer], operand);
    } else if (view.isPresent()) {
      const int64_t row = spec.hasStepRows() ? firstRowOf(view.buffer) : 0;
      const int64_t first = (row * operand.matrix.pitch) + operand.firstColumn;
      operand.matrix.data = baseOf(view.buffer) + (first * byteSize(operand.element));
      if (spec.addressing == Addressing::UpToStepRows)
        arguments.firstToken = firstRowOf(view.buffer);
      if (spec.hasStepRows())
        sides[spec.isAtOutputRows() ? 1 : 0] = view.buffer;
    }
  }
  return sides;
}

void StepOperands::launch(const Step &step, PreparedLaunch &prepared, const InKernelWaits &waits) {
  Arguments &arguments = prepared.arguments;
  arguments.waits = waits;
  const auto [input, output] = locate(step, arguments);
  if (arguments.rows == 0)
    return;
  const Launcher &launcher =
      prepared.isAttention && memory->attention ? memory->attention : prepared.launcher;
  if (arguments.kernel->traits.rowMode != RowMode::Runs)
    return launcher(arguments);
  launchRuns(step.rows, input == View::absent ? output : input,
             output == View::absent ? input : output, arguments, launcher);
}

std::byte *StepOperands::baseOf(int buffer) const {
  if (bound->isArgument(buffer))
    return memory->arguments[buffer];
  const Buffer &local = bound->localBuffer(buffer);
  return local.arena == Arena::Shared ? memory->shared + local.offsetBytes
                                      : memory->scratch.at(local.offsetBytes);
}

Matrix StepOperands::matrixAt(View view, int64_t row) const {
  const Range columns = bound->columnsOf(view);
  const int64_t pitch = bound->pitchOf(view.buffer);
  const int64_t elementBytes = bound->plan.elementBytes(bound->shapeOf(view.buffer));
  return {baseOf(view.buffer) + (((row * pitch) + columns.begin) * elementBytes), columns.count,
          pitch};
}

void StepOperands::findPartials(const Matrix &own, View inbox, int64_t row) {
  const int tp = bound->plan.tp;
  partials.clear();
  if (inbox.isPresent() && summedInboxes != nullptr && (*summedInboxes)[inbox.buffer]) {
    partials.push_back(matrixAt(inbox, row));
    return;
  }
  for (int sender = 0; sender < tp; ++sender) {
    const int distance = (sender - bound->rank + tp) % tp;
    if (distance == 0)
      partials.push_back(own);
    else if (inbox.isPresent())
      partials.push_back(matrixAt(inbox, bound->slotRow(inbox.buffer, distance) + row));
  }
}

void StepOperands::launchRuns(Rows rows, int input, int output, Arguments &arguments,
                              const Launcher &launcher) {
  const auto flush = [&] {
    arguments.runs = runs;
    launcher(arguments);
    runs.clear();
  };
  runs.clear();
  bound->forEachPiece(rows, [&](const Piece &piece) {
    if (addRun(input, output, piece))
      return;
    flush();
    addRun(input, output, piece);
  });
  flush();
}

bool StepOperands::addRun(int input, int output, const Piece &piece) {
  const RowRun run{bound->rowOf(input, piece) - bound->windowRow(input),
                   bound->rowOf(output, piece) - bound->windowRow(output), piece.tokens.begin,
                   piece.tokens.count};
  if (run.rows == 0)
    return true;
  if (!runs.empty()) {
    RowRun &last = runs.back();
    if (run.inputRow == last.inputRow + last.rows && run.outputRow == last.outputRow + last.rows &&
        run.token == last.token + last.rows) {
      last.rows += run.rows;
      return true;
    }
  }
  if (runs.size() == limits::runs)
    return false;
  runs.push_back(run);
  return true;
}

GemmCall StepOperands::gemmCall(const Gemm &gemm, int64_t count, int64_t inputRow,
                                int64_t outputRow) const {
  return {.rows = count,
          .input = matrixAt(gemm.input, inputRow),
          .weight = memory->weights[gemm.weight],
          .bias = gemm.bias ? memory->weights[*gemm.bias] : nullptr,
          .output = matrixAt(gemm.output, outputRow),
          .transposesWeight = gemm.transposesWeight};
}

MultiGemmProduct StepOperands::productOf(const Gemm &gemm, const Operation *activation) const {
  const auto firstRowOf = [&](View view) { return bound->firstRow(view.buffer, Rows{}); };
  MultiGemmProduct product{
      gemmCall(gemm, bound->window.tokens.count, firstRowOf(gemm.input), firstRowOf(gemm.output))};
  const auto matrixOf = [&](View view) { return matrixAt(view, firstRowOf(view)); };
  if (activation != nullptr && gemm.transposesWeight) {
    const GatedGradient gradient = gatedGradientOf(*activation).value();
    product.gemm.output = matrixOf(gradient.gateGrad);
    product.activation = gradient.function;
    product.halves = {matrixOf(gradient.gate), matrixOf(gradient.multiplier)};
    product.multiplierGrad = matrixOf(gradient.multiplierGrad);
  } else if (activation != nullptr) {
    const GatedActivation gated = gatedActivationOf(*activation).value();
    product.gemm.output = matrixOf(gated.output);
    product.activation = gated.function;
    if (bound->isArgument(gemm.output.buffer))
      product.halves = {matrixOf(gated.gate), matrixOf(gated.multiplier)};
  }
  return product;
}

AdapterCall StepOperands::adapterCallOf(const Operation &gemm) const {
  const std::optional<Adapter> adapter = adapterOf(gemm);
  if (!adapter)
    return {};
  AdapterCall call{.low = matrixAt(adapter->low, bound->firstRow(adapter->low.buffer, Rows{})),
                   .down = memory->weights[adapter->down],
                   .scale = static_cast<float>(adapter->scale)};
  for (const WeightIndex up : std::span(adapter->ups).first(adapter->partCount)) {
    const BoundOperand shape = shapeOfWeight(*bound, up);
    call.add(memory->weights[up], shape.share.local.count, shape.matrix.columns);
  }
  return call;
}

Range StepOperands::stageRows(const Step &gemm) const {
  const int input = gemmOf(gemm.operation).input.buffer;
  return {bound->firstRow(input, gemm.rows) - bound->firstRow(input, Rows{}),
          bound->rowCount(gemm.rows)};
}

} // namespace tpo::runtime
