// One launch of a kernel with no plan around it, for tests and measurements.
#pragma once

#include "device/Kernels.h"

namespace tpo::runtime {

/// Once it is prepared, its rows and addresses may still change, but not its shapes or attributes.
class KernelCall {
public:
  explicit KernelCall(const plan::Kernel &kernel) : arguments(kernel) {}
  KernelCall(const plan::Kernel &kernel, int64_t rows, std::initializer_list<Matrix> operands)
      : arguments(kernel) {
    bind(rows, operands);
  }
  KernelCall(const plan::Kernel &kernel, std::vector<RowRun> rowRuns,
             std::initializer_list<Matrix> operands)
      : KernelCall(kernel, 0, operands) {
    runs = std::move(rowRuns);
    for (const RowRun &run : runs)
      arguments.rows += run.rows;
  }

  /// `operands` are those that the kernel always reads or writes, in the order it declares them.
  /// With none, they are left to `set`.
  KernelCall &bind(int64_t rows, std::initializer_list<Matrix> operands) {
    arguments.rows = rows;
    runs.assign(1, {.rows = rows});
    size_t count = 0;
    for (size_t index = 0; index < arguments.operands.size(); ++index) {
      const plan::OperandSpec &spec = arguments.kernel->operands[index];
      if (!spec.isOptional && spec.access != plan::Access::Gradient && count++ < operands.size())
        arguments.operands[index].matrix = operands.begin()[count - 1];
    }
    if (count != operands.size() && !std::empty(operands))
      throw Error(ErrorKind::InvalidArgument, arguments.kernel->name, " takes ", count,
                  " operands, not ", operands.size());
    return *this;
  }

  /// An empty matrix leaves the operand out.
  KernelCall &set(plan::Operand operand, const Matrix &matrix) {
    arguments.operands[operand.index].matrix = matrix;
    return *this;
  }
  template <typename T>
  KernelCall &set(const plan::Attribute<T> &attribute, const std::type_identity_t<T> &value) {
    arguments.attributes.set(attribute, value);
    return *this;
  }
  KernelCall &setFirstToken(int64_t token) {
    arguments.firstToken = token;
    return *this;
  }
  KernelCall &setShare(plan::Operand operand, Share share) {
    arguments.operands[operand.index].share = share;
    return *this;
  }
  /// Null freezes the weight.
  KernelCall &setGradient(plan::WeightOperand weight, float *gradient) {
    BoundOperand &operand = arguments.operands[weight.index];
    operand.gradient = gradient;
    if (gradient != nullptr && !arguments.has(weight))
      operand.matrix = {nullptr, 1, 1};
    return *this;
  }
  /// Every rank's partial result. Without them, a kernel that reads peers takes its own alone.
  KernelCall &setPartials(std::span<const Matrix> all) {
    partials.assign(all.begin(), all.end());
    return *this;
  }

  /// `kernels` are for a plan of `dtype`. As in the executor, they see no rows and no addresses.
  KernelCall &prepare(Kernels &kernels, plan::DType dtype, int lane = plan::computeLane) {
    Arguments shapes(*arguments.kernel, arguments.attributes);
    for (size_t index = 0; index < shapes.operands.size(); ++index) {
      BoundOperand &operand = arguments.operands[index];
      const plan::OperandSpec &spec = arguments.kernel->operands[index];
      operand.element = spec.takesAnyFloat ? dtype : spec.element.value_or(dtype);
      const auto address = reinterpret_cast<uintptr_t>(operand.matrix.data);
      operand.firstColumn =
          static_cast<int64_t>(address % plan::bufferAlignmentBytes) / byteSize(operand.element);
      shapes.operands[index] = operand;
      shapes.operands[index].matrix.data = shapes.operands[index].gradient = nullptr;
    }
    launcher = kernels.prepare(shapes, lane);
    return *this;
  }
  [[nodiscard]] bool isPrepared() const { return static_cast<bool>(launcher); }

  /// Launches it on the lane in use.
  void operator()() {
    arguments.runs = runs;
    arguments.partials = partials;
    for (const plan::OperandSpec &spec : arguments.kernel->operands)
      if (spec.access == plan::Access::ReadPeers && partials.empty())
        arguments.partials = {&arguments[spec.like], 1};
    launcher(arguments);
  }

private:
  Arguments arguments;
  std::vector<RowRun> runs;
  std::vector<Matrix> partials;
  Launcher launcher;
};

} // namespace tpo::runtime
