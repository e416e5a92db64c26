// Where a graph whose blocks flow through attention is cut into functions.
#pragma once

#include "Transforms/Stages.h"

namespace tpo {

/// Cuts just before the GEMM that feeds the last reduction on the way to each attention, which is
/// in the middle of the MLP. No transfer is then in flight when a call ends, and yet each has
/// another block's GEMMs or attention to run under.
llvm::SmallVector<Stage> cutIntoFlowStages(mlir::Block &graph, StageOrder order);

} // namespace tpo
