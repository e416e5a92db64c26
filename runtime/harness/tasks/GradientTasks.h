// Each of these holds its forward task, for the operands, and leaves that task's output alone.
#pragma once

#include "harness/tasks/ForwardTasks.h"
#include "harness/tasks/RoundTask.h"

namespace tpo::harness {

/// For each run: the gradient of the norm's input.
struct NormGradTask {
  NormTask norm;
  const float *outputGrad = nullptr;
  float *inputGrad = nullptr;

  TPO_HOST_DEVICE void operator()(int64_t run) const {
    const NormTask::Moments moments = norm.momentsOf(run);
    const int64_t first = run * norm.length;
    const auto count = static_cast<double>(norm.length);
    // What flows back through the mean and through the variance, for each element.
    double meanGrad = 0;
    double varianceGrad = 0;
    for (int64_t index = 0; index < norm.length; ++index) {
      const double direct = outputGrad[first + index] * norm.factorAt(index) / moments.deviation;
      meanGrad -= norm.isCentered ? direct / count : 0;
      varianceGrad -= direct * (norm.input[first + index] - moments.mean) /
                      (2 * moments.deviation * moments.deviation * count);
    }
    for (int64_t index = 0; index < norm.length; ++index)
      inputGrad[first + index] = static_cast<float>(
          (outputGrad[first + index] * norm.factorAt(index) / moments.deviation) + meanGrad +
          (2 * (norm.input[first + index] - moments.mean) * varianceGrad));
  }
};

/// For each element.
struct ActivateGradTask {
  ActivateTask activation;
  const float *outputGrad = nullptr;
  float *inputGrad = nullptr;
  /// Null if there is no multiplier.
  float *multiplierGrad = nullptr;

  TPO_HOST_DEVICE void operator()(int64_t index) const {
    const float x = activation.input[index];
    const float gate = activation.gate(x);
    inputGrad[index] = outputGrad[index] * (gate + (x * gateSlope(x, gate)));
    if (multiplierGrad) {
      inputGrad[index] *= activation.multiplier[index];
      multiplierGrad[index] = outputGrad[index] * x * gate;
    }
  }

  [[nodiscard]] TPO_HOST_DEVICE float gateSlope(float x, float gate) const {
    if (activation.function == plan::Activation::Silu)
      return gate * (1 - gate);
    if (activation.function == plan::Activation::Gelu)
      return 0.39894228F * expf(-x * x / 2);
    if (activation.function == plan::Activation::GeluTanh)
      return gate * (1 - gate) * ActivateTask::geluSlope *
             (1 + (3 * ActivateTask::geluCubic * x * x));
    return 0;
  }
};

/// For each row of `softmax.scores`, which it has normalised: turns the gradient of that row into
/// the gradient of the scores.
struct SoftmaxGradTask {
  SoftmaxTask softmax;
  float *grads = nullptr;
  /// If given, the row's weighted mean is taken from attention's stored output, as FlashAttention
  /// takes it. That output's rounding is common to the whole row, so it does not average out.
  const float *output = nullptr;
  const float *outputGrad = nullptr;
  int64_t headDim = 0;
  int64_t columns = 0;
  /// With a soft cap: what `softmax.scores` held before the softmax.
  const float *products = nullptr;

  TPO_HOST_DEVICE void operator()(int64_t index) const {
    const int64_t keys = softmax.keys.count;
    const float *weights = softmax.scores + (index * keys);
    float *row = grads + (index * keys);
    const int64_t query = softmax.queries.begin + (index % softmax.queries.count);
    const int64_t head = (query * columns) + (index / softmax.queries.count * headDim);
    const double mean =
        output ? dot(output + head, outputGrad + head, headDim) : dot(weights, row, keys);
    for (int64_t key = 0; key < keys; ++key) {
      row[key] = weights[key] * static_cast<float>(row[key] - mean) * softmax.scale;
      if (products) {
        const float cosh = coshf(products[(index * keys) + key] * softmax.scale / softmax.softCap);
        row[key] /= cosh * cosh;
      }
    }
  }

  TPO_HOST_DEVICE static double dot(const float *left, const float *right, int64_t count) {
    double sum = 0;
    for (int64_t index = 0; index < count; ++index)
      sum += static_cast<double>(left[index]) * right[index];
    return sum;
  }
};

/// For each column: adds every token's gradient to its row of `tableGrad`.
struct LookUpGradTask {
  LookUpTask lookUp;
  int64_t tokens = 0;
  const float *outputGrad = nullptr;
  float *tableGrad = nullptr;
  int64_t padding = -1;

  TPO_HOST_DEVICE void operator()(int64_t column) const {
    for (int64_t token = 0; token < tokens; ++token)
      if (lookUp.ids[token] != padding)
        tableGrad[(lookUp.ids[token] * lookUp.columns) + column] +=
            outputGrad[(token * lookUp.columns) + column];
  }
};

/// For each token.
struct CrossEntropyGradTask {
  CrossEntropyTask loss;
  /// The gradient of the summed loss.
  const float *sumGrad = nullptr;
  float *logitsGrad = nullptr;
  /// If not 0, the scale at which the logsumexp is rounded. A plan stores it in f32 twice, for a
  /// rank and for all. That error is common to the whole row, so it does not average out.
  double roundingScale = 0;

  TPO_HOST_DEVICE void operator()(int64_t token) const {
    const int32_t label = loss.labels[token];
    double logSum = loss.logSumOf(token);
    if (roundingScale != 0) {
      logSum = CoarseRounding{plan::DType::F32, roundingScale}(logSum);
      logSum = CoarseRounding{plan::DType::F32, roundingScale * roundingScale}(logSum);
    }
    for (int64_t column = 0; column < loss.columns; ++column) {
      const int64_t index = (token * loss.columns) + column;
      const float probability = expf(static_cast<float>(loss.logits[index] - logSum));
      logitsGrad[index] = label == plan::ignoredLabel
                              ? 0.0F
                              : (probability - (column == label ? 1.0F : 0.0F)) * *sumGrad;
    }
  }
};

} // namespace tpo::harness
