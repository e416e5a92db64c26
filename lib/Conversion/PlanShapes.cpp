#include "PlanShapes.h"

#include "Sched/SchedOps.h"

using namespace mlir;

namespace tpo {
namespace {

/// A shape names its element type only where that is not the plan's.
std::optional<plan::DType> getOwnElement(Type tensor, Type dtype) {
  const Type element = cast<RankedTensorType>(tensor).getElementType();
  return element == dtype ? std::nullopt : std::optional(sched::getDType(element));
}

} // namespace

plan::Extent getExtent(Type tensor, int64_t dim) {
  const auto type = cast<RankedTensorType>(tensor);
  const auto split = dyn_cast_if_present<SplitAttr>(type.getEncoding());
  return {type.getDimSize(dim), split && split.getDim() == dim ? split.getUnit() : 0};
}

plan::Shape getShape(TypeRange data, plan::RowSpace space, Type dtype) {
  const Type first = data.front();
  if (isa<IdsType>(first))
    return {space, {{1, 0}}, plan::DType::I32};
  if (const auto routing = dyn_cast<RoutingType>(first))
    return {space, {{routing.getSlots(), 0}}, plan::DType::I32};
  if (const auto slots = dyn_cast<SlotsType>(first))
    return {space, {{slots.getSlots() * slots.getWidth(), 0}}};
  if (isa<LossesType, TotalsType>(first))
    return {space, {{2, 0}}, plan::DType::F32};
  if (const auto stats = dyn_cast<StatsType>(first))
    return {space, {{stats.getHeads(), 1}}, plan::DType::F32};
  plan::Shape shape{.space = space, .element = getOwnElement(getParts(first).front(), dtype)};
  for (const Type type : data)
    for (const Type part : getParts(type))
      shape.parts.push_back(getExtent(part, 1));
  return shape;
}

plan::WeightShape getWeightShape(TypeRange weights, Type dtype) {
  const Type first = weights.front();
  plan::WeightShape shape{.columns = isVector(first) ? plan::Extent{1, 0} : getExtent(first, 1),
                          .element = getOwnElement(first, dtype)};
  for (const Type weight : weights)
    shape.parts.push_back(getExtent(weight, 0));
  return shape;
}

plan::Shape getPassedShape(Type data, bool isInBlockOrder, Type dtype) {
  if (isa<TotalsType>(data))
    return getShape(data, plan::RowSpace::Single, dtype);
  if (isShard(data))
    return getShape(data, plan::RowSpace::Shard, dtype);
  return getShape(data, isInBlockOrder ? plan::RowSpace::Blocks : plan::RowSpace::Tokens, dtype);
}

} // namespace tpo
