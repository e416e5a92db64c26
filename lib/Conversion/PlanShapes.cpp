#include "PlanShapes.h"

using namespace mlir;

namespace tpo {

plan::Extent getExtent(Type tensor, int64_t dim) {
  const auto type = cast<RankedTensorType>(tensor);
  const auto split = dyn_cast_if_present<SplitAttr>(type.getEncoding());
  return {type.getDimSize(dim), split && split.getDim() == dim ? split.getUnit() : 0};
}

plan::Shape getShape(TypeRange data, plan::RowSpace space) {
  const Type first = data.front();
  if (isa<IdsType>(first))
    return {space, {{1, 0}}, plan::DType::I32};
  if (isa<LossesType, TotalsType>(first))
    return {space, {{2, 0}}, plan::DType::F32};
  if (const auto stats = dyn_cast<StatsType>(first))
    return {space, {{stats.getHeads(), 1}}, plan::DType::F32};
  plan::Shape shape{space};
  for (const Type type : data)
    for (const Type part : getParts(type))
      shape.parts.push_back(getExtent(part, 1));
  return shape;
}

plan::Shape getPassedShape(Type data, bool isInBlockOrder) {
  if (isa<TotalsType>(data))
    return getShape(data, plan::RowSpace::Single);
  if (isShard(data))
    return getShape(data, plan::RowSpace::Shard);
  return getShape(data, isInBlockOrder ? plan::RowSpace::Blocks : plan::RowSpace::Tokens);
}

} // namespace tpo
