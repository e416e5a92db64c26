#include "device/cpu/RowKernels.h"

#include "device/cpu/Activation.h"
#include "device/cpu/Norm.h"

#include <cstring>

namespace tpo::runtime::cpu {

RowKernels::RowKernels(plan::DType dtype, int64_t maxColumns)
    : elements(dtype), result(elements, maxColumns), operand(elements, maxColumns),
      factors(elements, maxColumns) {}

std::span<float> RowKernels::sumOf(std::span<const Matrix> addends, int64_t row) {
  const std::span<float> sum = result.load(addends.front(), row);
  for (const Matrix &addend : addends.subspan(1))
    add(operand.load(addend, row), sum.data());
  return sum;
}

void RowKernels::combine(const CombineCall &call) {
  const int64_t columns = call.addends.front().columns;
  const Norm norm{factors.load(call.normWeight, columns), call.epsilon, call.isCentered};
  for (int64_t row = 0; row < call.rows; ++row) {
    const std::span<float> sum = sumOf(call.addends, row);
    add(operand.load(call.bias, columns), sum.data());
    add(operand.load(call.residual, row), sum.data());
    if (call.sum.data)
      elements.store(sum, elements.at(call.sum, row));
    if (call.normWeight) {
      elements.round(sum);
      norm.apply(sum);
      add(operand.load(call.normBias, columns), sum.data());
      elements.store(sum, elements.at(call.normed, row));
    }
  }
}

void RowKernels::activate(const ActivateCall &call) {
  for (int64_t row = 0; row < call.rows; ++row) {
    const std::span<float> values = result.load(call.input, row);
    for (float &value : values)
      value = cpu::activate(call.function, value);
    multiply(factors.load(call.multiplier, row), values.data());
    elements.store(values, elements.at(call.output, row));
  }
}

void RowKernels::heads(const HeadsCall &call, const Rotations &rotations,
                       const Sequences &sequences) {
  for (const HeadsCall::Section &section : call.sections) {
    const Norm norm{factors.load(section.normWeight, call.headDim), section.epsilon};
    forEachRow(call.runs, [&](const RowRun &row) {
      const std::span<float> values =
          result.load(section.input, row.inputRow, section.inputInterleaving);
      norm.apply(values);
      rotations.rotate(values, section.rotaryBase, call.headDim, section.scaling,
                       sequences.positionOf(row.token));
      elements.store(values, elements.at(section.output, row.outputRow));
    });
  }
}

void RowKernels::copy(const CopyCall &call) const {
  forEachRow(call.runs, [&](const RowRun &row) {
    std::memmove(elements.at(call.output, row.outputRow), elements.at(call.input, row.inputRow),
                 elements.bytes(call.input.columns));
  });
}

void RowKernels::biasGrad(const BiasGradCall &call) {
  for (int64_t row = 0; row < call.rows; ++row)
    add(operand.load(call.outputGrad, row), call.biasGrad);
}

void RowKernels::normGrad(const NormGradCall &call) {
  const Norm norm{factors.load(call.normWeight, call.input.columns), call.epsilon, call.isCentered};
  for (int64_t row = 0; row < call.rows; ++row) {
    const std::span<float> grad = sumOf(call.addends, row);
    if (call.biasGrad)
      add(grad, call.biasGrad);
    norm.differentiate(operand.load(call.input, row), grad, call.weightGrad);
    add(operand.load(call.residual, row), grad.data());
    elements.store(grad, elements.at(call.inputGrad, row));
  }
}

void RowKernels::activateGrad(const ActivateGradCall &call) {
  for (int64_t row = 0; row < call.rows; ++row) {
    const std::span<float> grad = result.load(call.outputGrad, row);
    const std::span<float> values = operand.load(call.input, row);
    const std::span<float> multiplier = factors.load(call.multiplier, row);
    for (size_t index = 0; index < grad.size(); ++index) {
      const float input = values[index];
      values[index] = grad[index] * cpu::activate(call.function, input);
      grad[index] *= slopeOf(call.function, input);
    }
    multiply(multiplier, grad.data());
    elements.store(grad, elements.at(call.inputGrad, row));
    if (call.multiplierGrad.data)
      elements.store(values, elements.at(call.multiplierGrad, row));
  }
}

void RowKernels::headsGrad(const HeadsGradCall &call, const Rotations &rotations,
                           const Sequences &sequences) {
  for (const HeadsGradCall::Section &section : call.sections) {
    const Norm norm{factors.load(section.normWeight, call.headDim), section.epsilon};
    forEachRow(call.runs, [&](const RowRun &row) {
      const std::span<float> grad = result.load(section.outputGrad, row.inputRow);
      rotations.rotate(grad, section.rotaryBase, call.headDim, section.scaling,
                       -sequences.positionOf(row.token));
      norm.differentiate(operand.load(section.input, row.outputRow, section.inputInterleaving),
                         grad, section.weightGrad);
      forEachStretch(grad, section.inputGradInterleaving, [&](auto stretch, int64_t column) {
        elements.store(stretch, elements.at(section.inputGrad, row.outputRow, column));
      });
    });
  }
}

} // namespace tpo::runtime::cpu
