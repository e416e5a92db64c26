#pragma once

#include "device/Kernels.h"
#include "executor/Pass.h"

namespace tpo::runtime {

/// Those of the plan's forward pass, in order.
std::vector<tpo_attention_info_t> attentionsOf(const plan::Plan &plan, int rank);

/// Throws `Error` if one of `attentions` needs a tpo_attention_feature_t that is not in `features`.
void requireFeatures(std::span<const tpo_attention_info_t> attentions, uint32_t features);

/// Hands each attention of a launch to the engine's callback.
class EngineAttention {
public:
  EngineAttention(tpo_attention_fn callback, void *context)
      : callback(callback), context(context) {}

  void begin(const Pass &pass) {
    batch = &pass.batch;
    stream = pass.stream;
    layer = 0;
  }
  /// Throws `Error` if the callback reports a failure.
  void run(const Arguments &arguments);

private:
  tpo_attention_fn callback;
  void *context;
  const tpo_batch_t *batch = nullptr;
  void *stream = nullptr;
  int32_t layer = 0;
};

} // namespace tpo::runtime
