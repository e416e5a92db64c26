#include "LayerGraph.h"

#include "Tpo/TpoOps.h"

using namespace mlir;

namespace tpo {
namespace {

class LayerBuilder {
public:
  LayerBuilder(ModuleBuilder &ops, const LayerSpec &layer, Value sequences, RouterValues *router)
      : ops(ops), builder(ops.builder), spec(ops.spec), layer(layer), sequences(sequences),
        router(router) {}

  Value build(Value input) {
    const Value normed = inputNorm(input, ops.names.attentionNorm);
    const Value heads = spec.latent ? latentHeads(normed, *spec.latent) : plainHeads(normed);
    const Value attended = ops.linear(heads, ops.names.output, spec.hiddenSize, spec.hasOutputBias);
    if (spec.hasOutputNorms) {
      const Value middle = ops.add(input, norm(attended, "post_attention_layernorm"));
      const Value fed = feedForward(inputNorm(middle, "pre_feedforward_layernorm"));
      return ops.add(middle, norm(fed, "post_feedforward_layernorm"));
    }
    const Value middle = ops.add(input, ops.scale(attended, spec.branchScale));
    const Value fed = feedForward(spec.hasParallelMlp ? normed : norm(middle, ops.names.mlpNorm));
    return ops.add(middle, ops.scale(fed, spec.branchScale));
  }

private:
  Value norm(Value input, StringRef name) {
    return ops.norm(input, name, getWidth(input.getType()));
  }

  Value inputNorm(Value input, StringRef name) {
    return spec.hasInputNorms ? norm(input, name) : input;
  }

  SmallVector<Value, 3> projectHeads(Value input) {
    const int64_t width = spec.heads * spec.headDim;
    const int64_t kvWidth = spec.kvHeads * spec.headDim;
    if (!ops.names.fusedQkv.empty())
      return ops.fusedLinears(input, ops.names.fusedQkv,
                              {{"query", width}, {"key", kvWidth}, {"value", kvWidth}},
                              spec.hasQkvBias);
    return {ops.linear(input, "self_attn.q_proj", width, spec.hasQkvBias),
            ops.linear(input, "self_attn.k_proj", kvWidth, spec.hasQkvBias),
            ops.linear(input, "self_attn.v_proj", kvWidth, spec.hasQkvBias)};
  }

  Value plainHeads(Value input) {
    const SmallVector<Value, 3> projected = projectHeads(input);
    Value query = projected[0];
    Value key = projected[1];
    const Value value = projected[2];
    if (spec.hasQkNorm) {
      query = ops.norm(query, "self_attn.q_norm", spec.headDim);
      key = ops.norm(key, "self_attn.k_norm", spec.headDim);
    } else if (spec.hasWideQkNorm) {
      query = norm(query, "self_attn.q_norm");
      key = norm(key, "self_attn.k_norm");
    }
    if (spec.positions == PositionKind::Rotary) {
      query = rotary(query);
      key = rotary(key);
    }

    const bool hasAlibi = spec.positions == PositionKind::Alibi;
    const FloatAttr scale = spec.scoreScale ? builder.getF64FloatAttr(*spec.scoreScale) : nullptr;
    const FloatAttr softCap =
        spec.scoreSoftCap != 0 ? builder.getF64FloatAttr(spec.scoreSoftCap) : nullptr;
    if (!spec.hasSinks && !hasAlibi)
      return AttentionOp::create(builder, query.getType(), /*stats=*/Type(), query, key, value,
                                 sequences, spec.headDim, layer.window, scale, softCap)
          .getResult();
    const Value sinks = spec.hasSinks ? ops.parameter("self_attn.sinks", spec.heads) : Value();
    return AdjustedAttentionOp::create(builder, query.getType(), query, key, value, sinks,
                                       sequences, spec.headDim, layer.window, scale, softCap,
                                       hasAlibi);
  }

  Value rotary(Value input) {
    const RotarySpec &rotary =
        layer.window != 0 && spec.windowRotary ? *spec.windowRotary : spec.rotary;
    const RotaryScalingAttr scaling =
        rotary.scaling.kind == plan::RotaryScaling::Kind::None
            ? RotaryScalingAttr()
            : RotaryScalingAttr::get(builder.getContext(), rotary.scaling);
    return RotaryOp::create(builder, input.getType(), input, sequences, spec.headDim,
                            APFloat(rotary.base), scaling, rotary.dim);
  }

  Value latentHeads(Value input, const LatentSpec &latent) {
    const SmallVector<Value, 3> compressed =
        ops.fusedLinears(input, "self_attn.kv_a_proj_with_mqa",
                         {{"latent", latent.kvRank}, {"rotary", latent.rotaryDim}}, false);
    const bool isQueryLatent = latent.queryRank > 0;
    const Value queryInput =
        isQueryLatent ? norm(ops.linear(input, "self_attn.q_a_proj", latent.queryRank, false),
                             "self_attn.q_a_layernorm")
                      : input;
    const Value query =
        ops.linear(queryInput, isQueryLatent ? "self_attn.q_b_proj" : "self_attn.q_proj",
                   spec.heads * spec.headDim, false);
    const Value keyValue =
        ops.linear(norm(compressed[0], "self_attn.kv_a_layernorm"), "self_attn.kv_b_proj",
                   spec.heads * (spec.headDim - latent.rotaryDim + latent.valueDim), false);
    return LatentAttentionOp::create(builder, ops.activationType(spec.heads * latent.valueDim),
                                     query, keyValue, compressed[1], sequences, spec.heads);
  }

  Value feedForward(Value input) {
    if (layer.hasExperts && spec.experts)
      return router != nullptr ? mixture(input, *spec.experts)
                               : pricedMixture(input, *spec.experts);
    return mlp(input, spec.intermediateSize, "mlp.gate_proj", ops.names.up, ops.names.down);
  }

  Value mlp(Value input, int64_t width, StringRef gate, StringRef up, StringRef down) {
    SmallVector<Value, 3> branches;
    if (spec.isGated && !ops.names.fusedGateUp.empty())
      branches = ops.fusedLinears(input, ops.names.fusedGateUp, {{"gate", width}, {"up", width}},
                                  spec.hasMlpBias);
    else if (spec.isGated)
      branches = {ops.linear(input, gate, width, spec.hasMlpBias),
                  ops.linear(input, up, width, spec.hasMlpBias)};
    else
      branches = {ops.linear(input, up, width, spec.hasMlpBias), Value()};
    const Value activated = ActivateOp::create(builder, branches[0].getType(), branches[0],
                                               branches[1], spec.activation);
    return ops.linear(activated, down, spec.hiddenSize, spec.hasMlpBias);
  }

  /// A linear that is not split gets a stack of its own. Where every rank runs it on all rows, they
  /// then run the same GEMM, whatever their shares of the others are, and choose the same experts.
  Value wholeLinear(Value input, StringRef name, int64_t width, int64_t stack) {
    const Value result = ops.linear(input, name, width, /*hasBias=*/false);
    result.getDefiningOp<LinearOp>().setStack(stack);
    return result;
  }

  Value mixture(Value input, const ExpertsSpec &experts) {
    router->logits = wholeLinear(input, "mlp.gate", experts.count, /*stack=*/1);
    if (!router->routing)
      router->routing = TopKOp::create(
          builder, builder.getType<RoutingType>(experts.perToken, experts.count), router->logits);
    const Value weights =
        RoutingWeightsOp::create(builder, ops.activationType(experts.perToken), router->logits,
                                 router->routing, experts.router->normalizes);
    const Value gateUp =
        ops.parameter("mlp.experts.gate_up_proj",
                      {experts.count * 2 * experts.intermediateSize, spec.hiddenSize});
    const Value down = ops.parameter("mlp.experts.down_proj",
                                     {experts.count * spec.hiddenSize, experts.intermediateSize});
    const Value routed =
        GroupedMlpOp::create(builder, input.getType(), /*projected=*/Type(), input, weights, gateUp,
                             down, /*biases=*/ValueRange(), router->routing, spec.activation)
            .getResult();
    return experts.sharedSize == 0 ? routed : ops.add(routed, sharedExpert(input, experts));
  }

  /// The gate comes before the last linear, whose partial sum can then join the experts'.
  Value sharedExpert(Value input, const ExpertsSpec &experts) {
    const Value gate = ops.linear(input, "mlp.shared_expert.gate_proj", experts.sharedSize, false);
    const Value up = ops.linear(input, "mlp.shared_expert.up_proj", experts.sharedSize, false);
    Value inner = ActivateOp::create(builder, gate.getType(), gate, up, spec.activation);
    if (experts.hasSharedGate)
      inner = GateOp::create(builder, inner.getType(), inner,
                             wholeLinear(input, "mlp.shared_expert_gate", 1, /*stack=*/2));
    return ops.linear(inner, "mlp.shared_expert.down_proj", spec.hiddenSize, false);
  }

  /// As training frameworks run it, for the advisor.
  Value pricedMixture(Value input, const ExpertsSpec &experts) {
    const Value scores = ops.linear(input, "mlp.gate", experts.count, experts.hasRouterBias);
    const Value routing = RouteOp::create(builder, scores.getType(), scores, experts.perToken);
    const int64_t upRows = experts.count * experts.intermediateSize * (spec.isGated ? 2 : 1);
    const int64_t downRows = experts.count * spec.hiddenSize;
    const Value up = ops.parameter("mlp.experts.gate_up_proj", {upRows, spec.hiddenSize});
    const Value down = ops.parameter("mlp.experts.down_proj", {downRows, experts.intermediateSize});
    SmallVector<Value, 2> biases;
    if (experts.hasBias)
      biases = {ops.parameter("mlp.experts.gate_up_proj_bias", upRows),
                ops.parameter("mlp.experts.down_proj_bias", downRows)};
    const Value routed = ExpertsOp::create(builder, input.getType(), input, routing, up, down,
                                           biases, spec.activation, experts.perToken);
    if (experts.sharedSize == 0)
      return routed;

    Value shared = mlp(input, experts.sharedSize, "mlp.shared_experts.gate_proj",
                       "mlp.shared_experts.up_proj", "mlp.shared_experts.down_proj");
    if (experts.hasSharedGate)
      shared = GateOp::create(builder, shared.getType(), shared,
                              ops.linear(input, "mlp.shared_expert_gate", 1, false));
    return ops.add(routed, shared);
  }

  ModuleBuilder &ops;
  ImplicitLocOpBuilder &builder;
  const ModelSpec &spec;
  const LayerSpec &layer;
  Value sequences;
  RouterValues *router;
};

} // namespace

Value buildLayer(ModuleBuilder &ops, const LayerSpec &layer, Value input, Value sequences,
                 RouterValues *router) {
  return LayerBuilder(ops, layer, sequences, router).build(input);
}

} // namespace tpo
