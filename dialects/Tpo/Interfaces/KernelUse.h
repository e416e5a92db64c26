#pragma once

#include "plan/Kernel.h"

#include "mlir/IR/Value.h"

namespace tpo {

/// A kernel with its attributes, and a value for each of its operands. In the `tpo` dialect an
/// operand that it writes is a result; in `sched` all are buffers and weights. In `tpo`, an
/// inbox is given as the result of the reduction that fills it.
struct KernelUse {
  explicit KernelUse(const plan::Kernel &kernel)
      : kernel(&kernel), operands(kernel.operands.size()) {}

  mlir::Value operator[](plan::Operand operand) const { return operands[operand.index]; }

  /// A null value leaves the operand out.
  KernelUse &set(plan::Operand operand, mlir::Value value) {
    operands[operand.index] = value;
    return *this;
  }
  template <typename T>
  KernelUse &set(const plan::Attribute<T> &attribute, const std::type_identity_t<T> &value) {
    attributes.set(attribute, value);
    return *this;
  }

  const plan::Kernel *kernel;
  llvm::SmallVector<mlir::Value> operands;
  plan::Attributes attributes;
};

} // namespace tpo
