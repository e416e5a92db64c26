// What the executor hands to the kernels that run several GEMM steps as one; see `plan::Gemm`.
#pragma once

#include "device/InKernelWaits.h"
#include "device/Matrix.h"
#include "plan/Enums.h"

#include <array>
#include <optional>

namespace tpo::runtime {

struct GemmCall {
  int64_t rows = 0;
  Matrix input;
  /// Dense, output.columns x input.columns, unless it is transposed.
  const void *weight = nullptr;
  const void *bias = nullptr;
  Matrix output;
  /// The weight is input.columns x output.columns.
  bool transposesWeight = false;
};

/// One member of a fused group.
struct GemmPart {
  /// Among the call's rows.
  plan::Range rows;
  /// If there is one, this part and later ones wait until it is reached.
  CounterValue wait;
  /// If not null, it counts up once this part and all earlier ones are complete.
  uint32_t *done = nullptr;
};

struct MultiGemmProduct {
  /// Over all rows that any stage takes.
  GemmCall gemm;
  /// With one, the weight and the bias have twice the output's columns, and
  /// output = activation(first half) * second half.
  std::optional<plan::Activation> activation;
  /// Where the two halves go, if they are to be kept.
  std::array<Matrix, 2> halves{};
  /// With an activation and a transposed weight, the GEMM's result is the gradient of that output,
  /// and `halves` are read. `output` then takes the first half's gradient, and this the second's.
  Matrix multiplierGrad;

  [[nodiscard]] bool differentiates() const { return activation && gemm.transposesWeight; }
};

struct MultiGemmStage {
  int product = 0;
  /// Among the product's rows. There may be none.
  plan::Range rows;
  /// It starts once the first `waitCount` of the call's waits are satisfied.
  int waitCount = 0;
  /// The launch advances its value to what it will hold once this stage is complete.
  CounterValue *done = nullptr;
  /// See `plan::DirectKernel::Stage`.
  bool isTail = false;
};

struct MultiGemmCall {
  static constexpr size_t mostWaits = 160;

  std::span<const MultiGemmProduct> products;
  /// They take effect in this order, but overlap where their memory does not.
  std::span<const MultiGemmStage> stages;
  InKernelWaits waits;
  /// For the kernel's own use. The launch advances it too.
  CounterValue *tickets = nullptr;
  int spareSms = 0;
};

} // namespace tpo::runtime
