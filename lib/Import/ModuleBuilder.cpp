#include "ModuleBuilder.h"

#include "Tpo/TpoOps.h"

using namespace mlir;

namespace tpo {

CheckpointNames getCheckpointNames(CheckpointKind kind) {
  switch (kind) {
  case CheckpointKind::Llama:
    return {};
  case CheckpointKind::Phi:
    return {.finalNorm = "model.final_layernorm",
            .output = "self_attn.dense",
            .up = "mlp.fc1",
            .down = "mlp.fc2"};
  case CheckpointKind::Phi3:
    return {.fusedQkv = "self_attn.qkv_proj", .fusedGateUp = "mlp.gate_up_proj"};
  case CheckpointKind::Gpt2:
    return {.embedding = "transformer.wte",
            .positions = "transformer.wpe",
            .layers = "transformer.h",
            .finalNorm = "transformer.ln_f",
            .attentionNorm = "ln_1",
            .mlpNorm = "ln_2",
            .fusedQkv = "attn.c_attn",
            .output = "attn.c_proj",
            .up = "mlp.c_fc",
            .down = "mlp.c_proj",
            .isTransposed = true};
  case CheckpointKind::Mpt:
    return {.embedding = "transformer.wte",
            .positions = "transformer.wpe",
            .layers = "transformer.blocks",
            .finalNorm = "transformer.norm_f",
            .attentionNorm = "norm_1",
            .mlpNorm = "norm_2",
            .fusedQkv = "attn.Wqkv",
            .output = "attn.out_proj",
            .up = "ffn.up_proj",
            .down = "ffn.down_proj"};
  }
  llvm_unreachable("unknown kind of checkpoint");
}

RankedTensorType ModuleBuilder::activationType(int64_t width) const {
  return RankedTensorType::get({ShapedType::kDynamic, width}, elementType);
}

Value ModuleBuilder::parameter(const Twine &name, ArrayRef<int64_t> shape) {
  return ParameterOp::create(builder, RankedTensorType::get(shape, elementType),
                             builder.getStringAttr(prefix + name));
}

Value ModuleBuilder::linear(Value input, const std::string &name, int64_t width, bool hasBias,
                            const Storage &storage) {
  const auto load = [&](StringRef suffix, ArrayRef<int64_t> shape, bool isTransposed) -> Value {
    if (!isTransposed && storage.name == name)
      return parameter(name + suffix, shape);
    return ParameterOp::create(builder, RankedTensorType::get(shape, elementType),
                               builder.getStringAttr(prefix + name + suffix),
                               SourceAttr::get(builder.getContext(),
                                               prefix + storage.name + suffix.str(),
                                               storage.firstRow, storage.storedRows, isTransposed));
  };
  const Type type = activationType(width);
  const Value product =
      LinearOp::create(builder, type, input,
                       load(".weight", {width, getWidth(input.getType())}, names.isTransposed));
  if (!hasBias)
    return product;
  return BiasOp::create(builder, type, product, load(".bias", width, /*isTransposed=*/false));
}

Value ModuleBuilder::linear(Value input, const Twine &name, int64_t width, bool hasBias) {
  return linear(input, name.str(), width, hasBias, {.name = name.str(), .storedRows = width});
}

SmallVector<Value, 3> ModuleBuilder::fusedLinears(Value input, StringRef name, ArrayRef<Part> parts,
                                                  bool hasBias) {
  Storage storage = {.name = name.str()};
  for (const Part &part : parts)
    storage.storedRows += part.width;
  SmallVector<Value, 3> results;
  for (const Part &part : parts) {
    results.push_back(linear(input, (name + "." + part.name).str(), part.width, hasBias, storage));
    storage.firstRow += part.width;
  }
  return results;
}

Value ModuleBuilder::norm(Value input, StringRef name, int64_t width) {
  const Value weight = parameter(name + ".weight", width);
  const APFloat epsilon(spec.normEpsilon);
  // LayerNorm is only for whole rows; norms of heads are RMSNorm in every family.
  if (spec.isLayerNorm && width == spec.hiddenSize) {
    const Value bias = spec.hasNormBias ? parameter(name + ".bias", width) : Value();
    return LayerNormOp::create(builder, input.getType(), input, weight, bias, epsilon);
  }
  return RmsNormOp::create(builder, input.getType(), input, weight, epsilon,
                           spec.hasNormOffset ? 1.0 : 0.0);
}

Value ModuleBuilder::scale(Value input, double factor) {
  return factor == 1 ? input : ScaleOp::create(builder, input.getType(), input, APFloat(factor));
}

Value ModuleBuilder::add(Value lhs, Value rhs) {
  return AddOp::create(builder, lhs.getType(), lhs, rhs);
}

} // namespace tpo
