#include "runtime/kernels/ProbeTarget.h"

#include "device/cpu/Elements.h"

#include <cmath>

namespace tpo::test {
namespace {

/// `change` takes an element's value, and returns true to have it stored.
void forEachElement(const tpo_matrix_t *const *matrices, int count, const auto &change) {
  for (const tpo_matrix_t *matrix : std::span(matrices, matrices ? count : 0)) {
    if (matrix == nullptr)
      continue;
    const runtime::cpu::Elements elements(matrix->dtype == TPO_F32 ? plan::DType::F32
                                                                   : plan::DType::BF16);
    for (int64_t row = 0; row < matrix->rows; ++row)
      for (int64_t column = 0; column < matrix->columns; ++column) {
        void *element = elements.at({matrix->data, matrix->columns, matrix->pitch}, row, column);
        float value = 0;
        elements.load(element, {&value, 1});
        if (change(value))
          elements.store({&value, 1}, element);
      }
  }
}

} // namespace

int touchEverything(void * /*context*/, const tpo_custom_call_t *call) {
  float sum = 0;
  const auto read = [&](const float &value) {
    sum += value;
    return false;
  };
  // The fraction keeps a small change of the sum from being rounded away.
  const auto write = [&](float &value) {
    value = sum - std::trunc(sum);
    return true;
  };
  forEachElement(call->inputs, call->input_count, read);
  forEachElement(call->weights, call->weight_count, read);
  forEachElement(call->output_gradients, call->output_count, read);
  forEachElement(call->outputs, call->output_count, write);
  forEachElement(call->input_gradients, call->input_count, write);
  forEachElement(call->weight_gradients, call->weight_count, [&](float &value) {
    value += sum;
    return true;
  });
  return 0;
}

} // namespace tpo::test
