#pragma once

#include "device/Kernels.h"
#include "executor/Pass.h"

namespace tpo::runtime {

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
