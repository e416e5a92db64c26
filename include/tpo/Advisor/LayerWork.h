// One rank's share of any layer, whether or not the runtime can run it.
#pragma once

#include "Tpo/Interfaces/OpWork.h"
#include "tpo/Import/ModelSpec.h"

namespace mlir {
class MLIRContext;
} // namespace mlir

namespace tpo::advisor {

struct LayerSplit {
  int64_t tp = 1;
  int64_t expertTp = 1;
  bool isSequenceParallel = true;
};

/// An op's work, and its place in the layer.
struct LayerOp : OpWork {
  enum class Part : uint8_t {
    Other,
    Norm,
    LatentUp,
    DenseMlp,
    Router,
    RoutedExperts,
    SharedExperts
  };
  /// What an op of the kind `Attention` reads for one token.
  enum class Reach : uint8_t {
    /// The last `window` tokens, or all if that is 0.
    Window,
    /// The earlier tokens of its chunk of `window`.
    Chunk,
    /// `window` tokens, from anywhere in its sequence.
    Chosen,
    /// One narrow key of each earlier token, to choose those.
    Index,
    /// A state of fixed size.
    State,
  };

  Part part = Part::Other;
  Reach reach = Reach::Window;

  [[nodiscard]] bool isCollective() const {
    return kind != Kind::Gemm && kind != Kind::Attention && kind != Kind::Rows;
  }
};

/// Imports and shards one layer, and lists its forward work in program order. Linears that follow
/// each other on one input are one GEMM, a bias costs nothing, and a collective over one rank is
/// left out. Throws `Error` if the layer cannot be split so.
std::vector<LayerOp> describeLayer(const ModelSpec &spec, const LayerSpec &layer,
                                   const LayerSplit &split, mlir::MLIRContext &context);

} // namespace tpo::advisor
