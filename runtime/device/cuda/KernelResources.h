#pragma once

#include "device/cuda/Attention.h"
#include "device/cuda/ChosenRows.h"
#include "device/cuda/Gemm.h"
#include "device/cuda/RowKernels.h"
#include "device/cuda/fused/FusedGemm.h"
#include "device/cuda/fused/MultiGemm.h"
#include "device/cuda/thin/ThinGemm.h"

#include <tuple>

namespace tpo::runtime::cuda {

/// What one rank's steps need on the current device, and nothing more. It is all made here, and
/// every kernel is loaded, because doing either at a launch could block behind a waiting lane.
struct KernelResources {
  KernelResources(const plan::Plan &plan, int rank);

  [[nodiscard]] int64_t allocatedBytes() const;

  std::optional<Gemms> gemms;
  // These three are also absent if the GPU cannot run them.
  std::optional<ThinGemm> thin;
  std::unique_ptr<FusedGemm> fused;
  std::optional<MultiGemm> multiGemm;
  Attentions attentions;
  std::optional<Sequences> sequences;
  std::optional<ChosenRows> chosenRows;
  /// By rotary base, head size and scaling.
  std::map<std::tuple<double, int64_t, plan::RotaryScaling>, Workspace> frequencies;
  /// For column sums, by lane.
  std::array<Workspace, plan::maxLanes> partials;
};

} // namespace tpo::runtime::cuda
