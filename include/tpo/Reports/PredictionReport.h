// What `tpo simulate` says: a plan's time on each batch.
#pragma once

#include "tpo/Simulator/Prediction.h"

#include "llvm/Support/JSON.h"

namespace tpo {

void printPredictions(llvm::raw_ostream &out, llvm::ArrayRef<Prediction> predictions,
                      const Cluster &cluster);
llvm::json::Object predictionsToJson(llvm::ArrayRef<Prediction> predictions,
                                     const Cluster &cluster);

} // namespace tpo
