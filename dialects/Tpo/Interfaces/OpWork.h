// What an op costs one rank, in terms that the simulator can price for any number of tokens.
#pragma once

#include "llvm/ADT/StringRef.h"

#include <cstdint>

namespace tpo {

/// The ranks that an op's work is divided over.
struct WorkSplit {
  int64_t tp = 1;
  /// The ranks that divide each expert, which need not be a TP group.
  int64_t expertTp = 1;
};

/// One kernel or collective of a forward pass. Widths count one rank's elements in each of its
/// rows. A GEMM's backward is two GEMMs of its size, and a collective's is its adjoint.
struct OpWork {
  enum class Kind : uint8_t {
    Gemm,
    Attention,
    /// Bound by memory: it reads `inputWidth` elements of a row and writes `outputWidth`.
    Rows,
    /// These three move whole rows of `inputWidth`, over the TP group or, if `isExpert`, over the
    /// ranks that divide an expert. Their rows are those of the gathered or unreduced side.
    AllGather,
    ReduceScatter,
    AllReduce,
    /// Takes a rank's rows to their experts, or brings them back.
    AllToAll,
  };

  Kind kind = Kind::Rows;
  /// The op's mnemonic, or the part of it that this is.
  llvm::StringRef name;
  /// The rank's rows for each token of the TP group's batch, with experts evenly loaded.
  double rowsPerToken = 1;
  int64_t inputWidth = 0;
  int64_t outputWidth = 0;
  /// What the backward needs of its inputs.
  int64_t savedWidth = 0;

  /// GEMM: the weight matrices that the rows spread over, before expert parallelism divides them.
  int64_t groups = 1;
  /// GEMM: its input is an all-gather's result, so a shard would do for the backward.
  bool readsGathered = false;

  /// Attention, on one rank.
  int64_t heads = 0;
  int64_t kvHeads = 0;
  int64_t keyDim = 0;
  int64_t valueDim = 0;
  int64_t window = 0;

  /// It lies between the dispatch and the combine.
  bool isExpert = false;
  /// It belongs to its layer's first residual block.
  bool isInAttention = false;
};

} // namespace tpo
