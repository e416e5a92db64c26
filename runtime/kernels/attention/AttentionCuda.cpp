#include "device/cuda/Context.h"
#include "kernels/attention/cuda/Attentions.h"

namespace tpo::kernels {
namespace {

Launcher prepareJobs(cuda::Context &context, const Arguments &shapes, auto jobOf) {
  auto &graphs = context.shared.get<cuda::Attentions>(context.dtype, context.maxTokens,
                                                      cuda::bestAttentionLayout());
  graphs.prepare(jobOf(shapes));
  context.canReplay &= graphs.canReplay();
  return [&context, &graphs, &sequences = context.needSequences(), jobOf](const Arguments &args) {
    graphs.launch(jobOf(args), sequences, context.queue.stream);
  };
}

} // namespace

Launcher Attention::prepare(cuda::Context &context, const Arguments &shapes) const {
  return prepareJobs(context, shapes, [this](const Arguments &args) {
    return cuda::AttentionJob(callOf(args), blockOf(args));
  });
}

Launcher AttentionGrad::prepare(cuda::Context &context, const Arguments &shapes) const {
  return prepareJobs(context, shapes, [this, &context](const Arguments &args) {
    return cuda::AttentionJob(gradCallOf(args), context.isDeterministic, blockOf(args));
  });
}

} // namespace tpo::kernels
