#pragma once

#include "plan/Plan.h"
#include "tpo/Import/HfConfig.h"
#include "tpo/Scheduling/Pipeline.h"

namespace tpo {

struct ModelSource {
  /// A config.json, its folder, a built-in name, or a graph in .mlir.
  std::string name;
  /// Not for a graph.
  ImportOptions options;

  [[nodiscard]] bool isGraphFile() const {
    return llvm::StringRef(name).ends_with_insensitive(".mlir");
  }
};

/// Imports a model, runs the whole pipeline, and appends its schedule choices to `choices`. Prints
/// warnings on standard error, and throws the first error as an `Error`. Errors at locations that
/// name a module are all printed first, as `file.py:LINE:0: error: in 'module.path': ...`.
plan::Plan compileModel(const ModelSource &source, const CompileOptions &options,
                        std::vector<Choice> &choices);

} // namespace tpo
