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
/// input * weight^T, or a part of that sum. TMA reads zeros beyond the weight, so a term adds only
/// to the columns, and takes only the depth, that its weight has.
struct Term {
  /// Among `Stages::maps`.
  uint8_t input = 0;
  uint8_t weight = 0;
  int depthSteps = 0;
  /// Where the weight starts among the input's columns, and among the product's.
  int firstDepth = 0;
  int firstColumn = 0;
};

/// One of the kernel's GEMMs, over all of its rows. It is the sum of its terms.
struct Product {
  Matrix stored[StoredCount]{};
  const void *bias = nullptr;
  int outputColumns = 0;
  /// Of all terms.
  int depthSteps = 0;
  /// Only without an activation.
  float scale = 1;
  uint8_t storedMaps[StoredCount]{};
  uint8_t firstTerm = 0;
  uint8_t endTerm = 0;
  /// The term that waits for a stage's `lowValue`, if any.
  uint8_t waitingTerm = UINT8_MAX;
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
  /// An adapter's first half is the stage before, and counts in `done` too, up to this.
  uint32_t lowValue = 0;
};

/// Only the kernel with exchanges takes adapters. Each adds a product, and a stage to each stage.
struct Stages {
  CUtensorMap maps[plan::maxKernelMaps];
  Term terms[plan::maxMultiGemmProducts * (2 + plan::maxAdapterParts)];
  Product products[2 * plan::maxMultiGemmProducts];
  GemmStage stages[plan::maxKernelStages];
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
