// Which steps of a variant with direct collectives run as one kernel.
//
// Where ranks can read each other's memory, such a variant runs on the compute lane alone, in its
// listed order, which the checker has shown to be free of deadlock. A kernel stands for consecutive
// steps, and keeps the order of any two that touch the same memory. So the result is that of the
// steps one by one, on their lanes, which is how they run everywhere else.
#pragma once

#include "plan/fusion/DirectLimits.h"
#include "plan/fusion/Fusion.h"

namespace tpo::plan {

/// Consecutive steps on one block, of which at least one is a collective.
struct Exchange {
  static constexpr int none = -1;

  /// A direct reduce-scatter or one-shot all-reduce of a shared buffer.
  int scatter = none;
  /// The kernel that adds up its inbox, or with no `scatter`, that only feeds `gather`.
  int launch = none;
  /// A direct all-gather of what `launch` writes, or with no `launch`, of any buffer.
  int gather = none;
  /// A copy of all that `gather` fills to an argument, such as a tensor that is saved.
  int copy = none;

  [[nodiscard]] int first() const {
    return scatter != none ? scatter : (launch != none ? launch : gather);
  }
  [[nodiscard]] int last() const { return std::max({launch, gather, copy}); }
};

/// Consecutive steps with at least one exchange.
struct DirectKernel {
  struct Stage {
    int gemm = 0;
    /// The step after it, if that runs in its epilogue.
    int activation = FusedGroup::noActivation;
    /// Stages that differ only in their rows have one number. They count up from 0.
    int product = 0;
    /// It comes last, has no epilogue, and takes the block of the last exchange. So it has the SMs
    /// to itself, and only its latency counts.
    bool isTail = false;
  };

  Range steps;
  std::vector<Exchange> exchanges;
  /// With any, it is a persistent multi-GEMM kernel.
  std::vector<Stage> stages;
};

/// From the gradient of function(gate) * multiplier to those of its operands, which the epilogue of
/// an input gradient's GEMM can compute.
struct GatedGradient {
  Activation function = Activation::Silu;
  View outputGrad;
  View gate;
  View multiplier;
  View gateGrad;
  View multiplierGrad;
};

/// kernels/map defines it.
std::optional<GatedGradient> gatedGradientOf(const Operation &operation);

/// kernels/copy defines it.
bool isCopy(const Operation &operation);
bool isDirectCollective(const Operation &operation);

/// Whether it has direct collectives, and no sends, signals, waits or fused groups.
bool isDirect(const Plan &plan, const Variant &variant);

/// Those whose rows a kernel can move on every rank, in order.
std::vector<Exchange> exchangesOf(const Plan &plan, const Function &function,
                                  const Variant &variant);

/// Whether step `copy` can be the end of the exchange that step `gather` is in.
bool canKeepGathered(const Plan &plan, const Function &function, const Variant &variant, int gather,
                     int copy);

/// Whether step `gemm` can be a stage on every rank.
bool canBeStage(const Plan &plan, const Function &function, const Variant &variant, int gemm);
/// Whether step `activation` can run in the epilogue of that stage.
bool canBeEpilogue(const Plan &plan, const Function &function, const Variant &variant, int gemm,
                   int activation);

/// In order, and the same on every rank. Steps between them run one by one.
std::vector<DirectKernel> directKernelsOf(const Plan &plan, const Function &function,
                                          const Variant &variant, DirectSupport support);

/// Whether the kernel pushes its rows into the peers' mailboxes. All ranks agree on that.
bool isPushed(const Binding &binding, const DirectKernel &kernel);

} // namespace tpo::plan
