#include "Adapters.h"

#include "Tpo/Stack.h"
#include "Tpo/TpoOps.h"

using namespace mlir;

namespace tpo {
namespace {

void adaptLinear(LinearOp linear, StringRef name, int64_t rank) {
  Operation *bias = getOwnBias(linear);
  Value output = (bias != nullptr ? bias : linear.getOperation())->getResult(0);
  ImplicitLocOpBuilder builder(linear.getLoc(), linear.getContext());
  builder.setInsertionPointAfterValue(output);
  const Type element = cast<RankedTensorType>(output.getType()).getElementType();
  const auto project = [&](Value input, StringRef factor, int64_t width) -> Value {
    const Value weight = ParameterOp::create(
        builder, RankedTensorType::get({width, getWidth(input.getType())}, element),
        builder.getStringAttr(name + "." + factor + ".weight"));
    return LinearOp::create(builder, RankedTensorType::get({ShapedType::kDynamic, width}, element),
                            input, weight);
  };
  const Value low = project(linear.getInput(), "lora_A", rank);
  const Value update = project(low, "lora_B", getWidth(output.getType()));
  const Value scaled = ScaleOp::create(builder, output.getType(), update, APFloat(2.0));
  auto sum = AddOp::create(builder, output.getType(), output, scaled);
  output.replaceAllUsesExcept(sum.getResult(), sum);
}

} // namespace

void addAdapters(func::FuncOp model, StringRef prefix, int64_t rank) {
  for (ParameterOp parameter : model.getOps<ParameterOp>())
    parameter.setFrozen(true);
  for (LinearOp linear : llvm::to_vector(model.getOps<LinearOp>())) {
    StringRef name = linear.getWeight().getDefiningOp<ParameterOp>().getName();
    const bool isRouter = name.ends_with("gate.weight");
    if (!isRouter && name.starts_with(prefix) && name.consume_back(".weight"))
      adaptLinear(linear, name, rank);
  }
}

} // namespace tpo
