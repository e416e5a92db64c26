// For f32, which is also what the reference of tpo-run --check passes.
#include "Swish.h"

namespace example {
namespace {

float &at(const tpo_matrix_t *matrix, int64_t row, int64_t column = 0) {
  return static_cast<float *>(matrix->data)[(row * matrix->pitch) + column];
}

int forward(void * /*context*/, const tpo_custom_call_t *call) {
  const tpo_matrix_t *x = call->inputs[0];
  if (!isSwish(*call) || x->dtype != TPO_F32)
    return 1;
  for (int64_t row = 0; row < x->rows; ++row)
    for (int64_t column = 0; column < x->columns; ++column)
      at(call->outputs[0], row, column) = swish(at(x, row, column), at(call->weights[0], column));
  return 0;
}

int backward(void * /*context*/, const tpo_custom_call_t *call) {
  const tpo_matrix_t *x = call->inputs[0];
  if (!isSwish(*call) || x->dtype != TPO_F32)
    return 1;
  for (int64_t row = 0; row < x->rows; ++row)
    for (int64_t column = 0; column < x->columns; ++column) {
      const SwishSlopes slopes(at(x, row, column), at(call->weights[0], column));
      const float grad = at(call->output_gradients[0], row, column);
      at(call->input_gradients[0], row, column) = grad * slopes.byInput;
      if (const tpo_matrix_t *betaGrad = call->weight_gradients[0])
        at(betaGrad, column) += grad * slopes.byBeta;
    }
  return 0;
}

} // namespace

const tpo_target_t swishOnCpu{sizeof(tpo_target_t), forward, backward, nullptr};

} // namespace example
