#include "Tpo/Layout.h"

#include "Tpo/TpoDialect.h"
#include "plan/Limits.h"

using namespace mlir;

namespace tpo {
namespace {

/// Whether `type` has `rank` dimensions, of which the first `dynamicDims` are dynamic.
bool isGraphTensor(Type type, int64_t rank, int64_t dynamicDims) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  if (!tensor || tensor.getRank() != rank ||
      !isa<BFloat16Type, Float16Type, Float32Type>(tensor.getElementType()))
    return false;
  if (tensor.getEncoding() && !getPlacement(tensor))
    return false;
  return llvm::all_of(tensor.getShape().take_front(dynamicDims), ShapedType::isDynamic) &&
         llvm::all_of(tensor.getShape().drop_front(dynamicDims),
                      [](int64_t size) { return size >= 1; });
}

Attribute getLayout(MLIRContext *context, Placement placement, int64_t unit) {
  switch (placement) {
  case Placement::Replicated:
    return ReplicatedAttr::get(context);
  case Placement::Split0:
    return SplitAttr::get(context, 0, unit);
  case Placement::Split1:
    return SplitAttr::get(context, 1, unit);
  case Placement::Partial:
    return PartialAttr::get(context);
  }
  llvm_unreachable("unknown placement");
}

} // namespace

bool isActivation(Type type) { return isGraphTensor(type, /*rank=*/2, /*dynamicDims=*/1); }
bool isWeight(Type type) { return isGraphTensor(type, /*rank=*/2, /*dynamicDims=*/0); }
bool isVector(Type type) { return isGraphTensor(type, /*rank=*/1, /*dynamicDims=*/0); }

bool isPack(Type type) {
  auto pack = dyn_cast<TupleType>(type);
  if (!pack || pack.size() < 2 || std::cmp_greater(pack.size(), plan::limits::parts) ||
      !llvm::all_of(pack.getTypes(), isActivation))
    return false;
  const std::optional<Placement> first = getPlacement(pack.getType(0));
  const Type element = cast<RankedTensorType>(pack.getType(0)).getElementType();
  return first && llvm::all_of(pack.getTypes(), [&](Type part) {
           return getPlacement(part) == first &&
                  cast<RankedTensorType>(part).getElementType() == element;
         });
}

bool isData(Type type) {
  return isActivation(type) || isPack(type) ||
         isa<IdsType, LossesType, RoutingType, SlotsType, StatsType, TotalsType>(type);
}

SmallVector<Type, 3> getParts(Type type) {
  if (auto pack = dyn_cast<TupleType>(type))
    return SmallVector<Type, 3>(pack.getTypes());
  return {type};
}

int64_t getWidth(Type type) { return cast<RankedTensorType>(type).getShape().back(); }

StringRef stringifyPlacement(Placement placement) {
  switch (placement) {
  case Placement::Replicated:
    return "replicated";
  case Placement::Split0:
    return "split<0>";
  case Placement::Split1:
    return "split<1>";
  case Placement::Partial:
    return "partial";
  }
  llvm_unreachable("unknown placement");
}

std::optional<Placement> getPlacement(Type type) {
  if (isPack(type))
    type = cast<TupleType>(type).getType(0);
  auto tensor = dyn_cast<RankedTensorType>(type);
  const Attribute layout = tensor ? tensor.getEncoding() : Attribute();
  if (isa_and_present<ReplicatedAttr>(layout))
    return Placement::Replicated;
  if (isa_and_present<PartialAttr>(layout))
    return Placement::Partial;
  if (auto split = dyn_cast_if_present<SplitAttr>(layout))
    return split.getDim() == 0 ? Placement::Split0 : Placement::Split1;
  return std::nullopt;
}

bool splitsFeatures(Type type, Placement placement) {
  return placement == Placement::Split1 ||
         (placement == Placement::Split0 && !cast<RankedTensorType>(type).isDynamicDim(0));
}

std::optional<FeatureSplit> getFeatureSplit(Type type) {
  const std::optional<Placement> placement = getPlacement(type);
  if (!placement || isPack(type) || !splitsFeatures(type, *placement))
    return std::nullopt;
  auto tensor = cast<RankedTensorType>(type);
  auto split = cast<SplitAttr>(tensor.getEncoding());
  return FeatureSplit{tensor.getDimSize(split.getDim()), split.getUnit()};
}

RankedTensorType withPlacement(Type type, Placement placement, int64_t unit) {
  return cast<RankedTensorType>(type).cloneWithEncoding(
      getLayout(type.getContext(), placement, splitsFeatures(type, placement) ? unit : 1));
}

Type withoutLayout(Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  return tensor ? tensor.dropEncoding() : type;
}

} // namespace tpo
