#include "plan/memory/ScratchLayout.h"

namespace tpo::plan {

ScratchLayout::ScratchLayout(const Plan &plan)
    : plan(plan), leastBytes(gradientSumBytes(plan).scratch) {
  if (plan.isFlowing)
    standIns = standInsOf(plan);
  for (const Tensor &tensor : plan.tensors)
    if (tensor.role == Tensor::Role::Temporary)
      blocks.push_back(
          {tensor.offsetBytes, tensor.offsetBytes + plan.bytesOf(tensor), &tensor.shape});
  for (const Function &function : plan.functions) {
    int64_t leastTokens = 1;
    for (const Variant &variant : function.variants) {
      for (const Buffer &buffer : variant.buffers)
        if (buffer.arena == Arena::Scratch)
          blocks.push_back({buffer.offsetBytes,
                            buffer.offsetBytes + plan.bytesOf(variant, buffer.shape), &buffer.shape,
                            &variant, leastTokens});
      leastTokens = variant.maxTokens + 1;
    }
  }
  std::ranges::sort(blocks, {}, &Block::offsetBytes);
  for (const Block &block : blocks)
    if (offsets.empty() || offsets.back() != block.offsetBytes)
      offsets.push_back(block.offsetBytes);
  for (Block &block : blocks) {
    block.first = indexOf(block.offsetBytes);
    block.next = indexOf(block.endBytes);
  }
  places.resize(offsets.size() + 1);
}

int64_t ScratchLayout::bytesOf(const Block &block, int64_t tokens) const {
  if (tokens < block.leastTokens)
    return 0;
  const Shape &shape = *block.shape;
  // An inbox's slots lie a capacity apart.
  if (isInbox(shape.space))
    return block.endBytes - block.offsetBytes;
  const int64_t shardRows = plan.isFlowing ? evenShare(tokens, plan.tp, 0).count : tokens;
  const int64_t rows = block.variant == nullptr
                           ? shape.rowsIn(tokens, shardRows)
                           : std::min(tokens, plan.capacityRows(*block.variant, shape.space));
  return alignBuffer(rows * shape.columnsOn(0, plan.tp) * plan.elementBytes(shape));
}

int64_t ScratchLayout::packFor(int64_t tokens) {
  tokens = std::min(tokens, plan.maxTokens);
  if (tokens == packedTokens)
    return packedBytes;
  std::ranges::fill(places, 0);
  // Each offset goes to the highest end of the blocks that the plan has wholly below it.
  int64_t place = 0;
  for (const Block &block : blocks) {
    place = places[block.first] = std::max(place, places[block.first]);
    places[block.next] = std::max(places[block.next], place + bytesOf(block, tokens));
  }
  places.back() = std::max(places.back(), place);
  packedTokens = tokens;
  packedBytes = std::max(places.back() + standInScratchBytes(plan, standIns, tokens), leastBytes);
  return packedBytes;
}

} // namespace tpo::plan
