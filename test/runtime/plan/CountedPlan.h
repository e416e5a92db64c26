#pragma once

#include "plan/Plan.h"
#include "runtime/plan/Launches.h"

namespace tpo::plan::counted {

constexpr int64_t width = 24;
constexpr int64_t capacity = 64;
/// The second column of `counts`.
constexpr View count{1, 1};

/// y = 3x, in the first rows only.
///
///   arguments 0 x, 1 counts, 2 y; buffer 3 twice x
inline Plan makePlan() {
  const Shape tokens{RowSpace::Tokens, {{width}}};
  const Shape counts{RowSpace::Single, {{1}, {1}}, DType::I32};
  Launch twice = sumOf({0}, noBuffer, {0}, {3});
  Launch thrice = makeLaunch(kernels::map, {{3}, {2}}).set(kernels::map.body, "y0 = 1.5 * x0");
  twice.rowCount = thrice.rowCount = count;
  const Variant variant{
      .maxTokens = capacity, .buffers = {{tokens}}, .steps = {{twice}, {thrice, {}, 1, {0}}}};
  return {.tp = 2,
          .maxTokens = capacity,
          .maxShardRows = capacity,
          .scratchBytes = capacity * width * 2,
          .tensors = {{"x", Tensor::Role::Input, tokens},
                      {"counts", Tensor::Role::Input, counts},
                      {"y", Tensor::Role::Output, tokens}},
          .functions = {{"triple", {{tokens}, {counts}, {tokens, true}}, {}, {variant}}},
          .calls = {{0, {0, 1, 2}, {}}}};
}

} // namespace tpo::plan::counted
