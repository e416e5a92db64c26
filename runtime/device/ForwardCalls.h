// The steps of plan/ForwardSteps.h, which says what each computes, with every symbol turned into a
// pointer or a number.
#pragma once

#include "device/InKernelWaits.h"
#include "plan/Plan.h"

#include <span>

namespace tpo::runtime {

/// Row-major elements of the plan's type, unless a call says f32.
struct Matrix {
  /// Null for an operand that is absent.
  void *data = nullptr;
  int64_t columns = 0;
  /// Elements from one row to the next.
  int64_t pitch = 0;
};

/// Consecutive rows that a kernel reads at one place and writes at another. A call has at most one
/// run for each rank, and none is empty.
struct RowRun {
  int64_t inputRow = 0;
  int64_t outputRow = 0;
  /// The first row's index in the batch, which gives its position.
  int64_t token = 0;
  int64_t rows = 0;
};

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
  /// If its address is not null, this part and later ones wait until the counter reaches its value.
  CounterValue wait;
  /// If not null, it counts up once this part and all earlier ones are complete.
  uint32_t *done = nullptr;
};

struct CombineCall {
  int64_t rows = 0;
  /// To be added in this order.
  std::span<const Matrix> addends;
  const void *bias = nullptr;
  Matrix residual;
  Matrix sum;
  const void *normWeight = nullptr;
  double epsilon = 0;
  Matrix normed;
  bool isCentered = false;
  const void *normBias = nullptr;
  /// It reads nothing before these are satisfied. Only a device that can fuse is given any.
  InKernelWaits waits;
};

struct ActivateCall {
  int64_t rows = 0;
  plan::Activation function = plan::Activation::Silu;
  Matrix input;
  Matrix multiplier;
  Matrix output;
};

/// Where a matrix is one part of an interleaved buffer: after every `columns` of its own come `gap`
/// columns of the other parts.
struct Interleaving {
  int32_t columns = 0;
  int32_t gap = 0;
};

struct HeadsCall {
  struct Section {
    Matrix input;
    const void *normWeight = nullptr;
    double epsilon = 0;
    /// 0 for no rotation.
    double rotaryBase = 0;
    Matrix output;
    plan::RotaryScaling scaling;
    Interleaving inputInterleaving;
  };

  std::span<const RowRun> runs;
  int64_t headDim = 0;
  std::span<const Section> sections;
};

struct CopyCall {
  std::span<const RowRun> runs;
  Matrix input;
  Matrix output;
};

/// Covers the whole batch.
struct AttentionCall {
  Matrix query;
  Matrix key;
  Matrix value;
  Matrix output;
  int64_t headDim = 0;
  int64_t window = 0;
  /// May be absent. f32, with one column for each query head.
  Matrix stats;
};

/// The rows of an embedding table or of an LM head that this rank holds.
struct Vocabulary {
  plan::Range local;
  int64_t size = 0;
};

struct EmbedCall {
  /// Only their output rows count.
  std::span<const RowRun> runs;
  /// By token. If null, the token's position picks the row, and is sure to be in the table.
  const int32_t *ids = nullptr;
  /// Dense, vocabulary.local.count x output.columns.
  const void *table = nullptr;
  Vocabulary vocabulary;
  Matrix output;
};

struct LogitStatsCall {
  std::span<const RowRun> runs;
  /// Has vocabulary.local.count columns.
  Matrix logits;
  /// By token.
  const int32_t *labels = nullptr;
  Vocabulary vocabulary;
  /// Two f32 columns.
  Matrix stats;
};

struct LossCall {
  std::span<const RowRun> runs;
  /// To be merged in this order. Each has two f32 columns, and is read at the runs' input rows.
  std::span<const Matrix> stats;
  /// By token.
  const int32_t *labels = nullptr;
  int64_t vocabularySize = 0;
  /// Two f32 columns.
  Matrix result;
};

/// Covers the whole batch.
struct LossSumCall {
  int64_t rows = 0;
  /// Two f32 columns, of which the second is added up.
  Matrix losses;
  const int32_t *labels = nullptr;
  /// Gets the sum and the count.
  float *totals = nullptr;
};

} // namespace tpo::runtime
