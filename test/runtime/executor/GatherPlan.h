#pragma once

#include "plan/Plan.h"
#include "runtime/plan/Launches.h"

namespace tpo::plan::gather {

constexpr int ranks = 2;
constexpr int64_t width = 4;
constexpr int64_t capacity = 8;

/// An all-gather, by a send and two signals: shards in, every row out.
inline Plan makePlan(DType dtype = DType::F32) {
  const std::vector<Extent> parts = {{width}};
  const Shape shard{RowSpace::Shard, parts};
  const Shape tokens{RowSpace::Tokens, parts};
  const Rows own{0, 0};
  const Variant variant{.maxTokens = capacity,
                        .buffers = {{{RowSpace::Blocks, parts}, Arena::Shared, 0}},
                        .steps = {{Signal{0, {1}}, {}, 1},
                                  {copyOf({0}, {2}), own},
                                  {Wait{0, {1}}, {}, 1},
                                  {Send{2, 2, {1}}, own, 1, {1}},
                                  {Signal{1, {1}}, {}, 1},
                                  {Wait{1, {1}}},
                                  {copyOf({2}, {1})}}};
  return {.model = "gather",
          .cluster = "none",
          .tp = ranks,
          .dtype = dtype,
          .maxTokens = capacity,
          .maxShardRows = 4,
          .sharedBytes = 256,
          .tensors = {{"x", Tensor::Role::Input, shard}, {"y", Tensor::Role::Output, tokens}},
          .functions = {{"region0", {{shard, false}, {tokens, true}}, {}, {variant}}},
          .calls = {{0, {0, 1}, {}}}};
}

} // namespace tpo::plan::gather
