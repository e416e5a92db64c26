// swish(x) = x * sigmoid(beta * x), with a trained beta for each column: the target of a
// tpo.custom_call. Both devices share this arithmetic.
#pragma once

#include <cmath>
#include <tpo/tpo.h>

#ifdef __CUDACC__
#define EXAMPLE_HOST_DEVICE __host__ __device__
#else
#define EXAMPLE_HOST_DEVICE
#endif

namespace example {

EXAMPLE_HOST_DEVICE inline float sigmoid(float x) { return 1 / (1 + expf(-x)); }
EXAMPLE_HOST_DEVICE inline float swish(float x, float beta) { return x * sigmoid(beta * x); }

/// The derivatives by x and by beta.
struct SwishSlopes {
  EXAMPLE_HOST_DEVICE SwishSlopes(float x, float beta) {
    const float gate = sigmoid(beta * x);
    const float bend = x * gate * (1 - gate);
    byInput = gate + (beta * bend);
    byBeta = x * bend;
  }

  float byInput;
  float byBeta;
};

/// The compiler knows nothing of a target's shapes, so the target checks them.
inline bool isSwish(const tpo_custom_call_t &call) {
  if (call.input_count != 1 || call.weight_count != 1 || call.output_count != 1)
    return false;
  const tpo_matrix_t *output = (call.outputs ? call.outputs : call.output_gradients)[0];
  return call.weights[0]->rows == call.inputs[0]->columns && call.weights[0]->columns == 1 &&
         output->columns == call.inputs[0]->columns;
}

// NOLINTBEGIN(bugprone-dynamic-static-initializers): both are constants.
extern const tpo_target_t swishOnCpu;
extern const tpo_target_t swishOnCuda;
// NOLINTEND(bugprone-dynamic-static-initializers)

} // namespace example
