// The steps of plan/BackwardSteps.h, which says what each computes, with every symbol turned into a
// pointer or a number. A `float *` named after a weight is its gradient: dense, shaped like the
// rank's weight, and added to in an order that is the same on every run.
#pragma once

#include "device/ForwardCalls.h"

namespace tpo::runtime {

struct LossGradCall {
  std::span<const RowRun> runs;
  /// Read at the runs' input rows. Has vocabulary.local.count columns.
  Matrix logits;
  /// By token.
  const int32_t *labels = nullptr;
  /// By token. Two f32 columns, of which the first is the row's logsumexp.
  Matrix losses;
  /// One value, in device memory.
  const float *scale = nullptr;
  Vocabulary vocabulary;
  Matrix logitsGrad;
};

struct WeightGradCall {
  int64_t rows = 0;
  Matrix outputGrad;
  Matrix input;
  /// outputGrad.columns x input.columns.
  float *weightGrad = nullptr;
};

struct BiasGradCall {
  int64_t rows = 0;
  Matrix outputGrad;
  float *biasGrad = nullptr;
};

struct NormGradCall {
  int64_t rows = 0;
  /// The partial sums of the normed output's gradient, to be added in this order, in f32.
  std::span<const Matrix> addends;
  Matrix input;
  const void *normWeight = nullptr;
  double epsilon = 0;
  bool isCentered = false;
  /// May be absent.
  Matrix residual;
  Matrix inputGrad;
  /// Each is null if it is frozen or absent.
  float *weightGrad = nullptr;
  float *biasGrad = nullptr;
};

struct ActivateGradCall {
  int64_t rows = 0;
  plan::Activation function = plan::Activation::Silu;
  Matrix outputGrad;
  Matrix input;
  /// May be absent.
  Matrix multiplier;
  Matrix inputGrad;
  /// May be absent.
  Matrix multiplierGrad;
};

struct HeadsGradCall {
  struct Section {
    /// Read at the runs' input rows.
    Matrix outputGrad;
    /// Absent without a norm. Read at the runs' output rows.
    Matrix input;
    const void *normWeight = nullptr;
    double epsilon = 0;
    /// 0 for no rotation.
    double rotaryBase = 0;
    plan::RotaryScaling scaling;
    Matrix inputGrad;
    /// Null if it is frozen or absent. Sections may share one.
    float *weightGrad = nullptr;
    Interleaving inputInterleaving;
    Interleaving inputGradInterleaving;
  };

  std::span<const RowRun> runs;
  int64_t headDim = 0;
  std::span<const Section> sections;
};

/// Covers the whole batch.
struct AttentionGradCall {
  /// As the forward pass made it, with its stats. All of it is only read.
  AttentionCall forward;
  Matrix outputGrad;
  Matrix queryGrad;
  Matrix keyGrad;
  Matrix valueGrad;
};

struct EmbedGradCall {
  /// Only their input rows count.
  std::span<const RowRun> runs;
  /// By token. If null, the token's position picks the row. Ids that are not local add nothing.
  const int32_t *ids = nullptr;
  Vocabulary vocabulary;
  Matrix outputGrad;
  /// vocabulary.local.count x outputGrad.columns.
  float *tableGrad = nullptr;
  /// An id that adds nothing either, or -1.
  int64_t padding = -1;
};

} // namespace tpo::runtime
