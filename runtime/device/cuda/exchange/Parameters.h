// What the host and the kernels that move rows agree on.
#pragma once

#include "device/DirectCall.h"

#include <cuda_runtime_api.h>

namespace tpo::runtime::cuda::exchange {

/// `reduce_add_norm`, or `norm_grad`, on some rows. Absent operands are null.
struct RowWork {
  bool isGradient = false;
  bool isCentered = false;
  int columns = 0;
  float epsilon = 0;
  float offset = 0;
  const void *bias = nullptr;
  const void *norm = nullptr;
  const void *normBias = nullptr;
  Matrix residual;
  /// The norm's input, which the forward pass writes and the gradient reads.
  Matrix sum;
  /// The norm's output, or its input's gradient.
  Matrix result;
  /// The gradients of `norm` and `normBias`. For a kernel they become partial sums, a row for each
  /// item.
  float *normSums = nullptr;
  float *biasSums = nullptr;
};

/// kernels/reduce_add_norm defines it.
RowWork rowWorkOf(const Arguments &args);

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array's accessors are host functions.
/// Its items first take the rank's own rows in turns, and then each a chunk of one peer's.
struct Pulled {
  struct Piece {
    const uint4 *source = nullptr;
    /// Each may be null.
    uint4 *destination = nullptr;
    uint4 *kept = nullptr;
    int64_t packets = 0;
  };

  RowWork work;
  int rows = 0;
  int partialCount = 0;
  int64_t partialPitch = 0;
  const uint16_t *partials[plan::maxDirectRanks]{};
  /// The peers' and then, if the rows are kept, this rank's own. With none, nothing is gathered.
  int pieceCount = 0;
  Piece pieces[plan::maxDirectRanks];

  /// Neither is 0, since items also raise and await the flags.
  int reduceItems = 1;
  int gatherItems = 1;
  /// So many reduce items fill the link while the exchange before this one is between its shots.
  /// The others leave the link to that one, until its gather is ending.
  int earlyItems = 0;
  /// Items are numbered through the whole kernel. This is the number after its last.
  int endItem = 0;
  Prerequisites after;
  uint32_t firstMark = 0;
  uint32_t lastMark = 0;
};

struct Pulls {
  PeerLinks links;
  /// Whether the next kernel may start early. On a shared GPU it could take the SMs of a peer.
  bool startsNext = false;
  int count = 0;
  /// What each stage of the kernel counts up to.
  uint32_t stageCounts[plan::maxMultiGemmStages]{};
  Pulled exchanges[plan::maxExchanges];
};

struct Push {
  PeerLinks links;
  bool startsNext = false;
  /// Its rows are the rank's own, or in one shot all.
  RowWork work;
  int rows = 0;
  Matrix partial;
  /// Absent in one shot.
  Matrix gathered;
  bool gathersSum = false;
  /// By rank: the row after its last.
  int ownerEnds[plan::maxDirectRanks]{};
  /// For `LinkPace`: what this rank sends in each shot.
  float shotBytes = 0;
  uint32_t mark = 0;
};
// NOLINTEND(modernize-avoid-c-arrays)

/// What a gathering thread has in flight.
constexpr int gatherPackets = 16;

void loadPullKernel(plan::DType dtype);
void launchPulls(plan::DType dtype, const Pulls &pulls, int blocks, cudaStream_t stream);

void loadPushKernel(plan::DType dtype);
void launchPush(plan::DType dtype, const Push &push, int mostBlocks, cudaStream_t stream);

} // namespace tpo::runtime::cuda::exchange
