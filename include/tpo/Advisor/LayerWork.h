// One rank's share of any layer, whether or not the runtime can run it.
#pragma once

#include "Tpo/OpWork.h"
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

/// Imports and shards one layer, and lists its forward work in program order. Linears that follow
/// each other on one input are one GEMM, a bias costs nothing, and a collective over one rank is
/// left out. Throws `Error` if the layer cannot be split so.
std::vector<OpWork> describeLayer(const ModelSpec &spec, const LayerSpec &layer,
                                  const LayerSplit &split, mlir::MLIRContext &context);

} // namespace tpo::advisor
