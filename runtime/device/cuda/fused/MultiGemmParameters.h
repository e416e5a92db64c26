// What the host and the persistent multi-GEMM kernel agree on.
#pragma once

#include "device/cuda/exchange/Parameters.h"
#include "device/cuda/fused/Parameters.h"

namespace tpo::runtime::cuda::fused {

/// Weights are loaded in boxes of this many rows, whatever a tile's width.
constexpr int weightBoxRows = plan::narrowStageTile / 2;

/// What a product stores. The operands of its activation are optional.
enum Stored : uint8_t { Output, Gate, Multiplier, StoredCount };

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array's accessors are host functions.
/// One of the kernel's GEMMs, over all of its rows.
struct Product {
  CUtensorMap input;
  CUtensorMap weight;
  CUtensorMap storedMaps[StoredCount]{};
  Matrix stored[StoredCount]{};
  const void *bias = nullptr;
  int outputColumns = 0;
  int depthSteps = 0;
  /// The weight and the bias have twice the output's columns: the gate's, then the multiplier's.
  bool activates = false;
  plan::Activation function = plan::Activation::Silu;
  /// Its weight has a row for each input column. Only the kernel with exchanges takes that.
  bool transposesWeight = false;
  /// If there are any, the operands of `function`'s gated form. Their gradients are then stored, as
  /// `Output` and `Multiplier`.
  Matrix halves[2]{};
};

/// Some rows of one product. Its tiles start at its first row.
struct GemmStage {
  /// Tiles are numbered through the whole kernel. This is the number after its last.
  int endTile = 0;
  int firstRow = 0;
  int endRow = 0;
  int rowTiles = 0;
  uint8_t product = 0;
  /// See `MultiGemmStage`.
  uint8_t waitCount = 0;
  int16_t width = 0;
  /// What must be complete before it loads.
  Prerequisites after;
  /// Gains one for each math warp and tile, and so ends at `doneValue`.
  uint32_t *done = nullptr;
  uint32_t doneValue = 0;
};

struct Stages {
  Product products[plan::maxMultiGemmProducts];
  GemmStage stages[plan::maxMultiGemmStages];
  int stageCount = 0;
  /// Deals out the tiles. It holds `firstTicket` when the kernel starts.
  uint32_t *tickets = nullptr;
  uint32_t firstTicket = 0;
};

struct MultiGemmParameters {
  Stages gemms;
  CounterValue waits[MultiGemmCall::mostWaits];
  /// See `Kernels::setAbortFlag`.
  const uint32_t *abortFlag = nullptr;
};
// NOLINTEND(modernize-avoid-c-arrays)

struct DirectParameters {
  Stages gemms;
  exchange::Pulls pulls;
};

/// They run on sm_90 only.
Kernel bf16MultiGemmKernel();
Kernel f16MultiGemmKernel();
Kernel bf16DirectKernel();
Kernel f16DirectKernel();

} // namespace tpo::runtime::cuda::fused
