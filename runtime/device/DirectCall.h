// What the executor hands to a kernel that moves rows; see `plan::DirectKernel`.
#pragma once

#include "device/AdapterCall.h"
#include "device/Arguments.h"
#include "device/PeerLinks.h"

namespace tpo::runtime {

struct ExchangeCall {
  /// One rank's rows of the block that is gathered.
  struct Piece {
    /// In that rank's memory.
    const std::byte *source = nullptr;
    /// Among the block's rows.
    plan::Range rows;
  };

  /// Of `reduce_add_norm` or `norm_grad`, or null. With no rows it has no addresses.
  const Arguments *launch = nullptr;
  /// The launch's rows of every rank's partial sums, in that rank's memory. If nothing is scattered
  /// there is only this rank's.
  std::array<Matrix, plan::maxDirectRanks> partials;
  int partialCount = 0;

  /// Of the whole block.
  int64_t rows = 0;
  /// This rank's partial sums for the block, and where it gathers the block. Each may be absent.
  Matrix scattered;
  Matrix gathered;
  /// If there is one, it gets a copy of `gathered`, and is as dense.
  Matrix kept;
  /// By rank.
  std::array<Piece, plan::maxDirectRanks> pieces;

  /// How many of the call's stages are listed before it.
  int stagesBefore = 0;
  /// For the watchdog: of its first step, and of its last.
  uint32_t firstMark = 0;
  uint32_t lastMark = 0;
};

struct DirectCall {
  const PeerLinks &links;
  std::span<const ExchangeCall> exchanges;
  /// See `plan::isPushed`.
  bool isPushed = false;
  /// Stages have no waits and no counters of their own.
  std::span<const MultiGemmProduct> products;
  /// By product, or empty if none has any.
  std::span<const AdapterCall> adapters;
  std::span<const MultiGemmStage> stages;
  /// For other libraries' kernels.
  int spareSms = 0;
};

/// What must have happened before a stage or an exchange starts. Bit i stands for the i-th.
struct Prerequisites {
  uint32_t stages = 0;
  uint16_t exchanges = 0;
  /// The peers have taken this rank's rows of these exchanges.
  uint16_t takenByPeers = 0;
};

struct TaskOrder {
  std::array<Prerequisites, plan::maxMultiGemmStages> stages;
  std::array<Prerequisites, plan::maxExchanges> exchanges;
};

/// Keeps the listed order of those that touch the same memory, whichever buffers of the plan that
/// is. Elements have 16 bits.
TaskOrder orderTasks(std::span<const MultiGemmProduct> products,
                     std::span<const MultiGemmStage> stages,
                     std::span<const ExchangeCall> exchanges = {}, int rank = 0,
                     std::span<const AdapterCall> adapters = {});

} // namespace tpo::runtime
