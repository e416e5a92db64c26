#pragma once

#include <array>

namespace tpo::test {

/// Between them, every op. Each is defined for all x0 and x1, and has kinks only where one of them
/// is a multiple of 0.5, or they are equal.
inline constexpr std::array mapBodies{
    "y0 = -x0 * abs(x1)",
    "y0 = x0 * floor(x1) + x1 * roundeven(x0)",
    "y0 = sqrt(1 + x0 * x0) - rsqrt(abs(x1) + 0.5)",
    "y0 = exp(x0) * expm1(x1 / 2)",
    "y0 = log(3 + x0) / log1p(x1 * x1 + 1)",
    "y0 = sigmoid(x0) * tanh(x1) + erf(x0 - x1)",
    "y0 = sin(x0) * cos(x1)",
    "y0 = pow(abs(x0) + 0.5, x1) + pow(x1, 3) / 4",
    "y0 = min(x0, x1) + 2 * max(x1, 0.5)",
    "y0 = minnum(x0, 0.5) * maxnum(x0, x1)",
    "y0 = select(lt(x0, x1), x0, x1 * x1) + select(le(x0, 0), x1, 2) * select(eq(x0, 7), 1, x0)",
};

} // namespace tpo::test
