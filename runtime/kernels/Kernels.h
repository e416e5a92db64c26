// Every kernel. docs/extending.md says how to add one.
#pragma once

#include "kernels/attention/Attention.h"
#include "kernels/copy/Copy.h"
#include "kernels/custom_call/CustomCall.h"
#include "kernels/embed/Embed.h"
#include "kernels/experts/Experts.h"
#include "kernels/gemm/AdaptedGemm.h"
#include "kernels/gemm/Gemm.h"
#include "kernels/loss/Loss.h"
#include "kernels/map/Map.h"
#include "kernels/qk_norm_rope/QkNormRope.h"
#include "kernels/reduce_add_norm/ReduceAddNorm.h"
#include "kernels/routing/Routing.h"
#include "kernels/split_norm/SplitNorm.h"

namespace tpo::kernels {

void forEachKernel(const auto &visit) {
  visit(adaptedGemm);
  visit(attention);
  visit(attentionGrad);
  visit(balanceLoss);
  visit(balanceLossGrad);
  visit(batchCustomCall);
  visit(batchCustomCallGrad);
  visit(biasGrad);
  visit(blockAttention);
  visit(blockAttentionGrad);
  visit(copy);
  visit(customCall);
  visit(customCallGrad);
  visit(embed);
  visit(embedGrad);
  visit(rowGate);
  visit(rowGateGrad);
  visit(gemm);
  visit(groupedMlp);
  visit(groupedMlpGrad);
  visit(groupedWeightGrad);
  visit(logitStats);
  visit(loss);
  visit(lossGrad);
  visit(lossSum);
  visit(map);
  visit(normGrad);
  visit(normSums);
  visit(qkNormRope);
  visit(qkNormRopeGrad);
  visit(reduceAddNorm);
  visit(routerLoad);
  visit(routerLoadGrad);
  visit(routingWeights);
  visit(routingWeightsGrad);
  visit(scaledGemm);
  visit(splitNorm);
  visit(splitNormGrad);
  visit(topK);
  visit(weightGrad);
}

/// Runs the `prepare` for this device of the kernel that `shapes` names.
Launcher prepareByName(auto &context, const Arguments &shapes) {
  Launcher launcher;
  forEachKernel([&](const auto &kernel) {
    if (kernel.name == shapes.kernel->name)
      launcher = kernel.prepare(context, shapes);
  });
  return launcher;
}

} // namespace tpo::kernels
