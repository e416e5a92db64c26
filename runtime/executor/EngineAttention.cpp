#include "executor/EngineAttention.h"

#include "kernels/attention/Attention.h"

namespace tpo::runtime {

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
      .stream = stream};
  if (const int status = callback(context, &request); status != 0)
    throw Error(ErrorKind::Device, "the engine's attention returned ", status, " in layer ",
                request.layer);
}

} // namespace tpo::runtime
