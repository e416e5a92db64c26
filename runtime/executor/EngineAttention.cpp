#include "executor/EngineAttention.h"

#include "kernels/attention/Attention.h"
#include "plan/Binding.h"

#include <cmath>

namespace tpo::runtime {
namespace {

double defaultScale(int64_t headDim) { return 1 / std::sqrt(static_cast<double>(headDim)); }

double resolveScale(double scale, int64_t headDim) {
  return scale == 0 ? defaultScale(headDim) : scale;
}

} // namespace

std::vector<tpo_attention_info_t> attentionsOf(const plan::Plan &plan, int rank) {
  const plan::Window noRows;
  const auto &kernel = kernels::attention;
  std::vector<tpo_attention_info_t> attentions;
  for (const plan::Call &call : plan.calls) {
    const plan::Function &function = plan.functions[call.function];
    const plan::Binding binding(plan, function, function.variants.front(), noRows, rank);
    for (const plan::Step &step : binding.variant.steps)
      if (const plan::Launch *launch = launchOf(kernel, step.operation)) {
        const int64_t headDim = (*launch)[kernel.headDim];
        const auto headsOf = [&](plan::BufferOperand operand) {
          return static_cast<int32_t>(binding.columnsOf((*launch)[operand]).count / headDim);
        };
        attentions.push_back({.struct_size = sizeof(tpo_attention_info_t),
                              .query_heads = headsOf(kernel.query),
                              .key_heads = headsOf(kernel.key),
                              .head_dim = static_cast<int32_t>(headDim),
                              .window = (*launch)[kernel.window],
                              .scale = resolveScale((*launch)[kernel.scale], headDim),
                              .soft_cap = (*launch)[kernel.softCap],
                              .is_causal = (*launch)[kernel.isCausal]});
      }
  }
  return attentions;
}

void requireFeatures(std::span<const tpo_attention_info_t> attentions, uint32_t features) {
  for (size_t layer = 0; layer < attentions.size(); ++layer) {
    const auto require = [&](tpo_attention_feature_t feature, const char *names, auto... setting) {
      if ((features & feature) == 0)
        throw Error(ErrorKind::Unsupported, "attention ", layer, " has ", setting...,
                    ", which the engine's callback would ignore; apply it there and set the ",
                    "callback with the feature ", names, ", or use the built-in attention");
    };
    const tpo_attention_info_t &info = attentions[layer];
    if (static_cast<float>(info.scale) != static_cast<float>(defaultScale(info.head_dim)))
      require(TPO_ATTENTION_SCALE, "TPO_ATTENTION_SCALE ('scale' in Python)", "a scale of ",
              info.scale);
    if (info.soft_cap != 0)
      require(TPO_ATTENTION_SOFT_CAP, "TPO_ATTENTION_SOFT_CAP ('soft_cap' in Python)",
              "a soft cap of ", info.soft_cap);
    if (info.is_causal == 0)
      require(TPO_ATTENTION_NON_CAUSAL, "TPO_ATTENTION_NON_CAUSAL ('non_causal' in Python)",
              "causal = false");
  }
}

void EngineAttention::run(const Arguments &arguments) {
  const kernels::AttentionCall call = kernels::attention.callOf(arguments);
  const tpo_attention_call_t request{
      .struct_size = sizeof(request),
      .layer = layer++,
      .query_heads = static_cast<int32_t>(call.query.columns / call.headDim),
      .key_heads = static_cast<int32_t>(call.key.columns / call.headDim),
      .head_dim = static_cast<int32_t>(call.headDim),
      .window = call.window,
      .query = call.query.data,
      .key = call.key.data,
      .value = call.value.data,
      .output = call.output.data,
      .query_pitch = call.query.pitch,
      .key_pitch = call.key.pitch,
      .value_pitch = call.value.pitch,
      .output_pitch = call.output.pitch,
      .batch = batch,
      .stream = stream,
      .scale = resolveScale(call.scale, call.headDim),
      .soft_cap = call.softCap,
      .is_causal = call.isCausal};
  if (const int status = callback(context, &request); status != 0)
    throw Error(ErrorKind::Device, "the engine's attention returned ", status, " in layer ",
                request.layer);
}

} // namespace tpo::runtime
