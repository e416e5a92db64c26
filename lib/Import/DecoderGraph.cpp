#include "DecoderGraph.h"

#include "Tpo/TpoOps.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

using namespace mlir;

namespace tpo {
namespace {

/// Builds one layer, with the parameter names of a Hugging Face checkpoint.
class LayerBuilder {
public:
  LayerBuilder(ImplicitLocOpBuilder &builder, const DecoderConfig &config, size_t layer,
               Value sequences)
      : builder(builder), config(config), layer(layer), sequences(sequences) {}

  Value build(Value input) {
    const Value attended = add(input, attention(norm(input, "input_layernorm", config.hiddenSize)));
    return add(attended, mlp(norm(attended, "post_attention_layernorm", config.hiddenSize)));
  }

private:
  Value attention(Value input) {
    const int64_t kvWidth = config.kvHeads * config.headDim;
    Value query =
        linear(input, "self_attn.q_proj", config.heads * config.headDim, config.hasQkvBias);
    Value key = linear(input, "self_attn.k_proj", kvWidth, config.hasQkvBias);
    const Value value = linear(input, "self_attn.v_proj", kvWidth, config.hasQkvBias);
    if (config.hasQkNorm) {
      query = norm(query, "self_attn.q_norm", config.headDim);
      key = norm(key, "self_attn.k_norm", config.headDim);
    }
    query = rotary(query);
    key = rotary(key);
    const Value heads = AttentionOp::create(builder, query.getType(), query, key, value, sequences,
                                            config.headDim, config.windows[layer]);
    return linear(heads, "self_attn.o_proj", config.hiddenSize, config.hasOutputBias);
  }

  Value mlp(Value input) {
    const Value gate = linear(input, "mlp.gate_proj", config.intermediateSize, config.hasMlpBias);
    const Value up = linear(input, "mlp.up_proj", config.intermediateSize, config.hasMlpBias);
    const Value gated = ActivateOp::create(builder, gate.getType(), gate, up, config.activation);
    return linear(gated, "mlp.down_proj", config.hiddenSize, config.hasMlpBias);
  }

  Value linear(Value input, StringRef name, int64_t width, bool hasBias) {
    auto inputType = cast<RankedTensorType>(input.getType());
    const Type type = inputType.clone({ShapedType::kDynamic, width});
    const Value weight = parameter(name + ".weight", inputType.clone({width, getWidth(inputType)}));
    const Value product = LinearOp::create(builder, type, input, weight);
    if (!hasBias)
      return product;
    return BiasOp::create(builder, type, product,
                          parameter(name + ".bias", inputType.clone(width)));
  }

  Value norm(Value input, StringRef name, int64_t width) {
    auto type = cast<RankedTensorType>(input.getType());
    return RmsNormOp::create(builder, type, input, parameter(name + ".weight", type.clone(width)),
                             APFloat(config.normEpsilon));
  }

  Value rotary(Value input) {
    return RotaryOp::create(builder, input.getType(), input, sequences, config.headDim,
                            APFloat(config.rotaryBase));
  }

  Value add(Value lhs, Value rhs) { return AddOp::create(builder, lhs.getType(), lhs, rhs); }

  Value parameter(const Twine &name, Type type) {
    return ParameterOp::create(builder, type,
                               builder.getStringAttr("model.layers." + Twine(layer) + "." + name));
  }

  ImplicitLocOpBuilder &builder;
  const DecoderConfig &config;
  size_t layer;
  Value sequences;
};

} // namespace

void buildDecoderGraph(ModuleOp module, const DecoderConfig &config, Type elementType) {
  auto builder = ImplicitLocOpBuilder::atBlockEnd(module.getLoc(), module.getBody());
  const Type hiddenType =
      RankedTensorType::get({ShapedType::kDynamic, config.hiddenSize}, elementType);
  auto entry = func::FuncOp::create(
      builder, "main",
      builder.getFunctionType({hiddenType, builder.getType<SequencesType>()}, hiddenType));
  entry.setArgAttr(0, TpoDialect::nameAttrName, builder.getStringAttr("hidden_states"));
  entry.setResultAttr(0, TpoDialect::nameAttrName, builder.getStringAttr("output"));

  builder.setInsertionPointToStart(entry.addEntryBlock());
  Value hidden = entry.getArgument(0);
  for (size_t layer = 0; layer < config.windows.size(); ++layer)
    hidden = LayerBuilder(builder, config, layer, entry.getArgument(1)).build(hidden);
  func::ReturnOp::create(builder, hidden);
}

} // namespace tpo
