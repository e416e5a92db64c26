#include "plan/Plan.h"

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
  const int64_t bytes = rows * shape.columnsOn(0, plan.tp) * byteSize(plan.dtype);
  return (bytes + bufferAlignmentBytes - 1) / bufferAlignmentBytes * bufferAlignmentBytes;
}

} // namespace

int64_t Shape::columnsOn(int rank, int tp) const { return localSize(parts, rank, tp); }

int64_t WeightShape::rowsOn(int rank, int tp) const { return localSize(parts, rank, tp); }

size_t Function::variantIndexFor(int64_t tokens) const {
  size_t index = 0;
  while (index + 1 < variants.size() && variants[index].maxTokens < tokens)
    ++index;
  return index;
}

bool Function::isRowWise() const {
  for (const Variant &variant : variants)
    for (const Step &step : variant.steps)
      if (std::holds_alternative<Attention>(step.operation))
        return false;
  return true;
}

int64_t Plan::capacityRows(const Variant &variant, RowSpace space) const {
  const bool ownRowsOnly = space == RowSpace::Shard || space == RowSpace::Inbox;
  return ownRowsOnly ? std::min(maxShardRows, variant.maxTokens) : variant.maxTokens;
}

int64_t Plan::bytesOf(const Variant &variant, const Shape &shape) const {
  const int64_t slots = shape.space == RowSpace::Inbox ? tp - 1 : 1;
  return alignedBytes(*this, shape, slots * capacityRows(variant, shape.space));
}

int64_t Plan::bytesOf(const Tensor &tensor) const {
  return alignedBytes(*this, tensor.shape, maxTokens);
}

int64_t Plan::weightBytesOn(int rank) const {
  int64_t elements = 0;
  for (const Weight &weight : weights)
    elements += weight.shape.rowsOn(rank, tp) * weight.shape.columns.on(rank, tp).count;
  return elements * byteSize(dtype);
}

std::vector<int> Plan::tensorsWith(Tensor::Role role) const {
  std::vector<int> indices;
  for (size_t index = 0; index < tensors.size(); ++index)
    if (tensors[index].role == role)
      indices.push_back(static_cast<int>(index));
  return indices;
}

} // namespace tpo::plan
