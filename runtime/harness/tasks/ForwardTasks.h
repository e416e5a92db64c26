#pragma once

#include "harness/tasks/HostDevice.h"
#include "plan/Extent.h"
#include "plan/Graph.h"

#include <cmath>

namespace tpo::harness {

/// For each element. `addend` repeats after `period` elements, so it can be a bias.
struct AddTask {
  const float *input = nullptr;
  const float *addend = nullptr;
  int64_t period = 0;
  float *output = nullptr;

  TPO_HOST_DEVICE void operator()(int64_t index) const {
    output[index] = input[index] + addend[index % period];
  }
};

/// For each column: the sum over the rows of `input`, times `factors` if there are any.
struct ColumnSumTask {
  const float *input = nullptr;
  const float *factors = nullptr;
  int64_t rows = 0;
  int64_t columns = 0;
  float *output = nullptr;

  TPO_HOST_DEVICE void operator()(int64_t column) const {
    double sum = 0;
    for (int64_t index = column; index < rows * columns; index += columns)
      sum += static_cast<double>(input[index]) * (factors ? factors[index] : 1.0F);
    output[column] = static_cast<float>(sum);
  }
};

/// For each run of `length` elements. The weight and the bias may be null.
struct NormTask {
  const float *input = nullptr;
  const float *weight = nullptr;
  const float *bias = nullptr;
  int64_t length = 0;
  double epsilon = 0;
  bool isCentered = false;
  /// Added to the weight.
  float offset = 0;
  float *output = nullptr;

  [[nodiscard]] TPO_HOST_DEVICE float factorAt(int64_t index) const {
    return weight ? offset + weight[index] : 1.0F;
  }

  struct Moments {
    double mean = 0;
    double deviation = 0;
  };

  [[nodiscard]] TPO_HOST_DEVICE Moments momentsOf(int64_t run) const {
    const float *values = input + (run * length);
    double sum = 0;
    for (int64_t index = 0; isCentered && index < length; ++index)
      sum += values[index];
    const double mean = sum / static_cast<double>(length);
    double squares = 0;
    for (int64_t index = 0; index < length; ++index)
      squares += (values[index] - mean) * (values[index] - mean);
    return {mean, sqrt((squares / static_cast<double>(length)) + epsilon)};
  }

  TPO_HOST_DEVICE void operator()(int64_t run) const {
    const Moments moments = momentsOf(run);
    for (int64_t index = 0; index < length; ++index) {
      const auto standard =
          static_cast<float>((input[(run * length) + index] - moments.mean) / moments.deviation);
      output[(run * length) + index] = (standard * factorAt(index)) + (bias ? bias[index] : 0.0F);
    }
  }
};

/// For each element. Every activation is x times a gate between 0 and 1.
struct ActivateTask {
  /// The tanh form of GELU, as a sigmoid.
  static constexpr float geluSlope = 1.5957691F;
  static constexpr float geluCubic = 0.044715F;

  plan::Activation function = plan::Activation::Silu;
  const float *input = nullptr;
  const float *multiplier = nullptr;
  float *output = nullptr;

  TPO_HOST_DEVICE void operator()(int64_t index) const {
    const float x = input[index];
    output[index] = x * gate(x) * (multiplier ? multiplier[index] : 1.0F);
  }

  [[nodiscard]] TPO_HOST_DEVICE float gate(float x) const {
    if (function == plan::Activation::Silu)
      return 1 / (1 + expf(-x));
    if (function == plan::Activation::Gelu)
      return erfcf(-x * sqrtf(0.5F)) / 2;
    if (function == plan::Activation::GeluTanh)
      return 1 / (1 + expf(-geluSlope * x * (1 + (geluCubic * x * x))));
    return x > 0 ? 1.0F : 0.0F;
  }
};

/// For each pair of a head's elements. Those of its first `rotaryDim` turn together.
struct RotaryTask {
  const float *input = nullptr;
  int64_t columns = 0;
  int64_t headDim = 0;
  int64_t rotaryDim = 0;
  bool isInterleaved = false;
  const float *frequencies = nullptr;
  const int32_t *positions = nullptr;
  float factor = 1;
  /// -1 turns the other way.
  float direction = 1;
  float *output = nullptr;

  TPO_HOST_DEVICE void operator()(int64_t index) const {
    const int64_t half = headDim / 2;
    const int64_t pair = index % half;
    if (2 * pair >= rotaryDim) {
      output[2 * index] = input[2 * index];
      output[(2 * index) + 1] = input[(2 * index) + 1];
      return;
    }
    const int64_t real = (index / half * headDim) + (isInterleaved ? 2 * pair : pair);
    const int64_t imaginary = real + (isInterleaved ? 1 : rotaryDim / 2);
    const int32_t position = positions[real / columns];
    const float angle = static_cast<float>(position) * frequencies[pair];
    const float cosine = cosf(angle) * factor;
    const float sine = sinf(angle) * factor * direction;
    output[real] = (input[real] * cosine) - (input[imaginary] * sine);
    output[imaginary] = (input[real] * sine) + (input[imaginary] * cosine);
  }
};

/// For each row of `scores`, which is heads x queries x keys: scales, caps, masks and normalises
/// it.
struct SoftmaxTask {
  float *scores = nullptr;
  /// Both count tokens of the batch.
  plan::Range queries;
  plan::Range keys;
  const int32_t *positions = nullptr;
  /// How many earlier tokens a query may see, and how many later ones.
  int64_t reach = 0;
  int64_t laterReach = 0;
  float scale = 0;
  /// 0 is none.
  float softCap = 0;

  TPO_HOST_DEVICE void operator()(int64_t index) const {
    float *row = scores + (index * keys.count);
    const int64_t query = queries.begin + (index % queries.count);
    const int64_t own = query - keys.begin;
    const int64_t first = own - (positions[query] < reach ? positions[query] : reach);
    int64_t last = own;
    while (last - own < laterReach && last + 1 < keys.count && positions[keys.begin + last + 1] > 0)
      ++last;
    if (softCap != 0)
      for (int64_t key = first; key <= last; ++key)
        row[key] = softCap * tanhf(row[key] * scale / softCap);
    const float remainingScale = softCap != 0 ? 1 : scale;
    float largest = row[last];
    for (int64_t key = first; key < last; ++key)
      largest = row[key] > largest ? row[key] : largest;
    double total = 0;
    for (int64_t key = first; key <= last; ++key) {
      row[key] = expf((row[key] - largest) * remainingScale);
      total += row[key];
    }
    for (int64_t key = 0; key < keys.count; ++key)
      row[key] = key >= first && key <= last ? row[key] / static_cast<float>(total) : 0.0F;
  }
};

/// For each element: each token takes the row of `table` that its id names.
struct LookUpTask {
  const float *table = nullptr;
  const int32_t *ids = nullptr;
  int64_t columns = 0;
  float *output = nullptr;

  TPO_HOST_DEVICE void operator()(int64_t index) const {
    output[index] = table[(ids[index / columns] * columns) + (index % columns)];
  }
};

/// For each token: a row of its loss and 1, or of zeros if its label is ignored.
struct CrossEntropyTask {
  const float *logits = nullptr;
  const int32_t *labels = nullptr;
  int64_t columns = 0;
  float *output = nullptr;

  [[nodiscard]] TPO_HOST_DEVICE double logSumOf(int64_t token) const {
    const float *row = logits + (token * columns);
    float largest = row[0];
    for (int64_t column = 1; column < columns; ++column)
      largest = row[column] > largest ? row[column] : largest;
    double total = 0;
    for (int64_t column = 0; column < columns; ++column)
      total += expf(row[column] - largest);
    return largest + log(total);
  }

  TPO_HOST_DEVICE void operator()(int64_t token) const {
    const bool counts = labels[token] != plan::ignoredLabel;
    output[2 * token] =
        counts ? static_cast<float>(logSumOf(token) - logits[(token * columns) + labels[token]])
               : 0.0F;
    output[(2 * token) + 1] = counts ? 1.0F : 0.0F;
  }
};

} // namespace tpo::harness
