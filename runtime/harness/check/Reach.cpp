#include "harness/check/Reach.h"

#include "plan/flow/Flow.h"

namespace tpo::harness {
namespace {

using plan::RowSpace;

std::vector<plan::Range> merge(std::vector<plan::Range> ranges) {
  std::ranges::sort(ranges, {}, &plan::Range::begin);
  std::vector<plan::Range> merged;
  for (const plan::Range range : ranges)
    if (merged.empty() || merged.back().end() < range.begin)
      merged.push_back(range);
    else
      merged.back().count = std::max(merged.back().end(), range.end()) - merged.back().begin;
  return merged;
}

/// Where ranks differ in width, a slot starts earlier on the narrower ones. This covers them all.
void addBuffer(const plan::Plan &plan, const plan::Variant &variant, const plan::Buffer &buffer,
               int64_t tokens, int64_t shardRows, std::vector<plan::Range> &ranges) {
  const plan::Shape &shape = buffer.shape;
  const bool ownRowsOnly = shape.space == RowSpace::Shard || shape.space == RowSpace::Inbox;
  const int64_t slotRows = plan.capacityRows(variant, shape.space);
  const int64_t rows = std::min(slotRows, ownRowsOnly ? shardRows : tokens);
  const int64_t narrowest = shape.columnsOn(plan.tp - 1, plan.tp) * plan.elementBytes(shape);
  const int64_t widest = shape.columnsOn(0, plan.tp) * plan.elementBytes(shape);
  for (int slot = 0; slot < (isInbox(shape.space) ? plan.tp - 1 : 1); ++slot) {
    const int64_t begin = slot * slotRows * narrowest;
    ranges.push_back({buffer.offsetBytes + begin, (((slot * slotRows) + rows) * widest) - begin});
  }
}

} // namespace

std::vector<plan::Range> reachOf(const plan::Plan &plan, plan::Arena arena, const Batch &batch) {
  const int64_t tokens = batch.tokens();
  const int64_t shardRows =
      batch.shardRows.empty() ? batch.shardOf(0, plan.tp).count : std::ranges::max(batch.shardRows);
  const bool isScratch = arena == plan::Arena::Scratch;
  const plan::ArenaBytes sums = plan::gradientSumBytes(plan);
  std::vector<plan::Range> ranges{{0, isScratch ? sums.scratch : sums.shared}};
  for (const plan::Tensor &tensor : plan.tensors)
    if (isScratch && tensor.role == plan::Tensor::Role::Temporary)
      ranges.push_back({tensor.offsetBytes, plan.bytesOf(tensor, tokens, shardRows)});
  // The windows of a skewed batch take the variants for fewer tokens.
  for (const plan::Function &function : plan.functions)
    for (const plan::Variant &variant :
         std::span(function.variants).first(function.variantIndexFor(tokens) + 1))
      for (const plan::Buffer &buffer : variant.buffers)
        if (buffer.arena == arena)
          addBuffer(plan, variant, buffer, tokens, shardRows, ranges);
  if (const plan::Plan &flow = programFor(plan, tokens); &flow != &plan) {
    Batch even = batch;
    even.shardRows.clear();
    std::ranges::copy(reachOf(flow, arena, even), std::back_inserter(ranges));
    const std::vector<plan::StandIn> standIns = standInsOf(flow);
    if (isScratch)
      ranges.push_back(
          {plan::alignBuffer(flow.scratchBytes), standInScratchBytes(flow, standIns, tokens)});
    else
      for (const plan::StandIn &standIn : standIns)
        ranges.push_back({0, flow.bytesOf(flow.tensors[standIn.tensor], tokens, shardRows)});
  }
  return merge(std::move(ranges));
}

void poison(Backend &backend, const plan::Plan &plan, plan::Arena arena, const Batch &batch,
            void *data) {
  for (const plan::Range bytes : reachOf(plan, arena, batch))
    backend.fillWithNaN(static_cast<std::byte *>(data) + bytes.begin, bytes.count);
}

} // namespace tpo::harness
