#pragma once

#include "tpo/Scheduling/Choices.h"
#include "tpo/Transforms/Passes.h"

#include "mlir/IR/DialectRegistry.h"
#include "mlir/Pass/PassManager.h"

namespace tpo {

/// Whether a plan gets a program whose blocks flow through attention.
enum class FlowMode : uint8_t {
  /// For the token counts at which it is faster, unless the strategy or a schedule is given.
  Auto,
  Always,
  Never,
};
constexpr auto namesOf(FlowMode /*tag*/) { return std::array{"auto", "always", "never"}; }

struct CompileOptions {
  int tp = 1;
  /// A built-in profile's name, or the path of one.
  std::string cluster = "h100-sxm";
  int64_t maxTokens = 16384;
  /// auto, or the name of a registered strategy.
  std::string strategy = "auto";
  /// Add an analysis remark with the best time of each strategy that was tried.
  bool showsAlternatives = false;
  /// Otherwise every rank holds all rows of the residual stream, and sums are all-reduces.
  bool isSequenceParallel = true;
  /// Refuse a plan that the cluster's GPU cannot hold.
  bool mustFit = true;

  /// Add a backward pass. The options below are only for that.
  bool isTraining = false;
  /// A regular expression for the names of the weights that get no gradient.
  std::string freeze;
  Recompute recompute = Recompute::None;
  /// Save a rank's own rows of a gathered input, and gather them again in the backward pass.
  bool regathers = false;
  /// Attention's gradient must be the same bits in every run.
  bool isDeterministic = false;

  FlowMode flow = FlowMode::Auto;
};

std::optional<Recompute> parseRecompute(llvm::StringRef name);

/// Why these options cannot go together, if they cannot.
std::optional<std::string> findConflict(const CompileOptions &options);

/// Adds every pass from an unsharded `tpo` graph to a checked `sched.plan`.
///
/// Each schedule choice is a remark of the category tpo-schedule. A run also appends it to
/// `choices`, if that is given: region by region, and by rising token count.
void buildPipeline(mlir::OpPassManager &passes, const CompileOptions &options,
                   std::vector<Choice> *choices = nullptr);

/// tpo, sched and func.
void registerDialects(mlir::DialectRegistry &registry);

} // namespace tpo
