#pragma once

#include "tpo/Conversion/Choices.h"

#include "mlir/IR/DialectRegistry.h"
#include "mlir/Pass/PassManager.h"

namespace tpo {

struct CompileOptions {
  int tp = 1;
  /// A built-in profile's name, or the path of one.
  std::string cluster = "h100-sxm";
  int64_t maxTokens = 16384;
  /// auto, serial, chunked, pipelined or fused.
  std::string strategy = "auto";
};

/// Adds every pass from an unsharded `tpo` graph to a checked `sched.plan`.
///
/// Each schedule choice is emitted as a remark. A run also appends it to `choices`, if that is
/// given: region by region, and by rising token count.
void buildPipeline(mlir::OpPassManager &passes, const CompileOptions &options,
                   std::vector<Choice> *choices = nullptr);

/// tpo, sched and func.
void registerDialects(mlir::DialectRegistry &registry);

} // namespace tpo
