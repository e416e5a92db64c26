// A launch with every symbol turned into a pointer or a number.
#pragma once

#include "device/InKernelWaits.h"
#include "device/Matrix.h"
#include "plan/Kernel.h"

#include <functional>

namespace tpo::runtime {

struct BoundOperand {
  /// A buffer from the step's first row on, or from the window's if the kernel takes runs, or from
  /// the batch's if it is addressed by token. A weight is dense.
  Matrix matrix;
  plan::DType element = plan::DType::BF16;
  /// Of the first part of a buffer's columns, or of a weight's rows.
  Share share;
  /// Where it starts in a row of its buffer, which tells its alignment before it has an address.
  int64_t firstColumn = 0;
  Interleaving interleaving;
  /// Of a weight in a backward pass, shaped like it. Null where it is frozen.
  float *gradient = nullptr;
  /// In place of `gradient`: one in the weight's own type, for the kernels that can round theirs.
  void *roundedGradient = nullptr;
  /// It holds nothing yet, so the kernel writes it instead of adding to it.
  bool isGradientUnset = false;
};

/// When a kernel is prepared, it has the attributes and shapes but no rows and no addresses.
struct Arguments {
  explicit Arguments(const plan::Kernel &kernel, plan::Attributes attributes = {})
      : kernel(&kernel), attributes(std::move(attributes)), operands(kernel.operands.size()) {}

  [[nodiscard]] const BoundOperand &at(plan::Operand operand) const {
    return operands[operand.index];
  }
  [[nodiscard]] bool has(plan::Operand operand) const { return at(operand).matrix.columns > 0; }

  const Matrix &operator[](plan::BufferOperand operand) const { return at(operand).matrix; }
  const void *operator[](plan::WeightOperand operand) const { return at(operand).matrix.data; }
  template <typename T>
  T operator[](const plan::Attribute<T> &attribute) const {
    return attributes[attribute];
  }
  template <typename Element>
  [[nodiscard]] Element *data(plan::BufferOperand operand) const {
    return static_cast<Element *>(at(operand).matrix.data);
  }

  const plan::Kernel *kernel;
  plan::Attributes attributes;
  std::vector<BoundOperand> operands;
  /// Never 0 in a launch.
  int64_t rows = 0;
  /// For a kernel that reads earlier blocks: the index in the batch of the step's first row.
  int64_t firstToken = 0;
  /// For a kernel that takes runs.
  std::span<const RowRun> runs;
  /// For a kernel that reads peers: every rank's partial result in rank order, or without an inbox
  /// this rank's alone.
  std::span<const Matrix> partials;
  /// The kernel reads nothing before these are satisfied. Only a device that can fuse is given any.
  InKernelWaits waits;
  /// If not null, it is in device memory, and the kernel takes only that many of its `rows`.
  const int32_t *rowCount = nullptr;
};

/// Enqueues a prepared kernel on the lane in use. It allocates nothing.
using Launcher = std::function<void(const Arguments &)>;

// NOLINTBEGIN(bugprone-forward-declaration-namespace): each device has its own.
namespace cpu {
struct Context;
} // namespace cpu
namespace cuda {
struct Context;
} // namespace cuda
// NOLINTEND(bugprone-forward-declaration-namespace)

} // namespace tpo::runtime
