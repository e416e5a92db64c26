// Holds swish's derivatives to finite differences.
#include "../Swish.h"

#include <initializer_list>

int main() {
  using example::swish;
  constexpr float step = 1e-2F;
  const auto isNear = [](float slope, float rise) {
    return fabsf(slope - (rise / 2 / step)) < 1e-3F;
  };
  for (const float x : {-2.F, -0.3F, 0.7F, 1.5F})
    for (const float beta : {-0.5F, 0.2F, 1.F})
      if (const example::SwishSlopes slopes(x, beta);
          !isNear(slopes.byInput, swish(x + step, beta) - swish(x - step, beta)) ||
          !isNear(slopes.byBeta, swish(x, beta + step) - swish(x, beta - step)))
        return 1;
  return 0;
}
