#pragma once

#include "Sched/SchedOps.h"

namespace tpo {

/// Translates the steps of one variant.
class StepExporter {
public:
  /// Buffers, weights and tokens are each numbered on their own, before a step uses them.
  void number(mlir::Value value, size_t index) { indices[value] = static_cast<int>(index); }

  [[nodiscard]] plan::Step exportStep(sched::StepOpInterface op) const;

private:
  llvm::DenseMap<mlir::Value, int> indices;
};

} // namespace tpo
