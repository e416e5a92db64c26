// A small plan written by hand, with every kind of step, for tests to break in one place each.
#pragma once

#include "plan/Plan.h"
#include "runtime/plan/Launches.h"
#include "support/Error.h"

#include <gmock/gmock.h>

namespace tpo::plan::example {

constexpr int64_t hidden = 64;
constexpr int64_t headDim = 4;
constexpr int64_t capacity = 64;

/// Functions. `gather` and `reduce` are serial up to 8 tokens, then pipelined in two blocks.
///
///   gather   arguments 0 x, 1 q, 2 k, 3 v; buffers 4 gathered (shared), 5 qkv
///     serial      0 norm, 1 all-gather, 2 gemm, 3 heads
///     pipelined   0 signal ready, 1 wait ready, 2-4 and 5-7 (norm, send, signal),
///                 8-10 and 11-13 (wait, gemm, heads)
///   attend   arguments 0 q, 1 k, 2 v, 3 out; step 0 attention
///   reduce   arguments 0 in, 1 x, 2 y; buffers 3 ordered, 4 active, 5 partial, 6 inbox (shared)
///     serial      0 copy, 1 activate, 2 gemm, 3 reduce-scatter, 4 reduce
///     pipelined   0 signal ready, 1 wait ready, 2-6 and 7-11 (copy, activate, gemm, send, signal),
///                 12-13 and 14-15 (wait, reduce)
///
/// The wait for ready, the sends and their signals are on lane 1.
constexpr int gather = 0;
constexpr int attend = 1;
constexpr int reduce = 2;
constexpr int serial = 0;
constexpr int pipelined = 1;

/// Tensors 0 x, 1 q, 2 k, 3 v, 4 attended, 5 y. For a tp of 2, 3, 4, 6 or 12.
Plan makePlan(int tp = 4);

inline Variant &variantOf(Plan &plan, int function, int variant) {
  return plan.functions[function].variants[variant];
}

/// The message of the `Error` that `action` throws.
std::string errorOf(const std::function<void()> &action);

} // namespace tpo::plan::example
