#include "plan/Plan.h"

#include "plan/flow/Flow.h"

namespace tpo::plan {
namespace {

int64_t localSize(const std::vector<Extent> &parts, int rank, int tp) {
  int64_t total = 0;
  for (const Extent &part : parts)
    total += part.on(rank, tp).count;
  return total;
}

int64_t alignedBytes(const Plan &plan, const Shape &shape, int64_t rows) {
  // Rank 0 takes the remainder of every uneven split, so no rank is wider.
  return alignBuffer(rows * shape.columnsOn(0, plan.tp) * plan.elementBytes(shape));
}

bool needsWholeBatch(const Step &step) {
  return traitsOf(step.operation).rowMode == RowMode::WholeBatch;
}

int64_t elementsOn(const WeightShape &shape, int rank, int tp) {
  return shape.rowsOn(rank, tp) * shape.columns.on(rank, tp).count;
}

} // namespace

int64_t Shape::columnsOn(int rank, int tp) const { return localSize(parts, rank, tp); }

int64_t Shape::rowsIn(int64_t tokens, int64_t shardRows) const {
  if (space == RowSpace::Single)
    return 1;
  return space == RowSpace::Shard ? shardRows : tokens;
}

int64_t WeightShape::rowsOn(int rank, int tp) const { return localSize(parts, rank, tp); }

size_t Function::variantIndexFor(int64_t tokens) const {
  size_t index = 0;
  while (index + 1 < variants.size() && variants[index].maxTokens < tokens)
    ++index;
  return index;
}

bool Function::isRowWise() const {
  return std::ranges::none_of(variants, [](const Variant &variant) {
    return std::ranges::any_of(variant.steps, needsWholeBatch);
  });
}

int64_t Plan::capacityRows(const Variant &variant, RowSpace space) const {
  const bool ownRowsOnly = space == RowSpace::Shard || space == RowSpace::Inbox;
  return ownRowsOnly ? std::min(maxShardRows, variant.maxTokens) : variant.maxTokens;
}

int64_t Plan::bytesOf(const Variant &variant, const Shape &shape) const {
  const int64_t slots = isInbox(shape.space) ? tp - 1 : 1;
  return alignedBytes(*this, shape, slots * capacityRows(variant, shape.space));
}

int64_t Plan::bytesOf(const Tensor &tensor) const {
  return bytesOf(tensor, maxTokens, isFlowing ? evenShare(maxTokens, tp, 0).count : maxTokens);
}

int64_t Plan::bytesOf(const Tensor &tensor, int64_t tokens, int64_t shardRows) const {
  return alignedBytes(*this, tensor.shape, tensor.shape.rowsIn(tokens, shardRows));
}

int64_t Plan::weightBytesOn(int rank) const {
  int64_t bytes = 0;
  for (const Weight &weight : weights)
    bytes += elementsOn(weight.shape, rank, tp) * elementBytes(weight.shape);
  return bytes;
}

int64_t Plan::gradientBytesOn(int rank) const {
  int64_t elements = 0;
  for (const Weight &weight : weights)
    if (weight.gradient != Gradient::None)
      elements += elementsOn(weight.shape, rank, tp);
  return elements * byteSize(DType::F32);
}

std::vector<int> Plan::tensorsWith(Tensor::Role role) const {
  std::vector<int> indices;
  for (size_t index = 0; index < tensors.size(); ++index)
    if (tensors[index].role == role)
      indices.push_back(static_cast<int>(index));
  return indices;
}

bool Plan::operator==(const Plan &) const = default;

int64_t savedBytes(const Plan &plan, int64_t tokens, int64_t shardRows) {
  int64_t bytes = 0;
  for (const Tensor &tensor : plan.tensors)
    if (tensor.role == Tensor::Role::Saved)
      bytes += plan.bytesOf(tensor, tokens, shardRows);
  for (const Plan &flow : plan.flows)
    bytes = std::max(bytes, flowSavedBytes(flow, std::min(tokens, flow.maxTokens)));
  return bytes;
}

} // namespace tpo::plan
