// The C API's functions for whole models: the two passes of training, and the engine's attention.
#include "api/Handles.h"
#include "api/Sized.h"

using namespace tpo::runtime;

tpo_status_t tpo_executable_get_info(const tpo_executable_t *executable,
                                     tpo_executable_info_t *info) {
  return guarded([&] {
    const TriedExecutable &tried = required(executable, "executable").executable;
    writeSized(info, "info",
               {.device_bytes = tried.deviceBytes(),
                .trial_report = tried.report().c_str(),
                .warning = tried.warning.c_str()});
  });
}

tpo_status_t tpo_executable_forward(tpo_executable_t *executable, const tpo_batch_t *batch,
                                    const tpo_tensors_t *tensors, void *saved, int64_t bytes,
                                    tpo_stream_t stream) {
  return guarded([&] {
    TriedExecutable &tried = required(executable, "executable").executable;
    const tpo_batch_t request = readSized(batch, "batch");
    tried.forBatch(request).run({request, readSized(tensors, "tensors"), stream, saved, bytes});
  });
}

tpo_status_t tpo_executable_backward(tpo_executable_t *executable, const tpo_batch_t *batch,
                                     const tpo_tensors_t *tensors, const tpo_gradients_t *gradients,
                                     const void *saved, int64_t bytes, tpo_stream_t stream) {
  return guarded([&] {
    const tpo_gradients_t sums = readSized(gradients, "gradients");
    TriedExecutable &tried = required(executable, "executable").executable;
    const tpo_batch_t request = readSized(batch, "batch");
    // A valid plan's backward writes no saved tensor.
    tried.forBatch(request).run(
        {request, readSized(tensors, "tensors"), stream, const_cast<void *>(saved), bytes, &sums});
  });
}

tpo_status_t tpo_executable_set_attention(tpo_executable_t *executable, tpo_attention_fn attention,
                                          void *context) {
  return tpo_executable_set_attention_with_features(executable, attention, context, 0);
}

tpo_status_t tpo_executable_set_attention_with_features(tpo_executable_t *executable,
                                                        tpo_attention_fn attention, void *context,
                                                        uint32_t features) {
  return guarded([&] {
    required(executable, "executable").executable.setAttention(attention, context, features);
  });
}
