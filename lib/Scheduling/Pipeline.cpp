#include "tpo/Scheduling/Pipeline.h"

#include "Phases.h"
#include "support/Count.h"
#include "tpo/Scheduling/Passes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Transforms/Passes.h"

using namespace mlir;

namespace tpo {
namespace {

#define GEN_PASS_REGISTRATION
#include "lib/Scheduling/Passes.h.inc"

struct PipelineOptions : PassPipelineOptions<PipelineOptions> {
  CompileOptions defaults;
  Option<int> tp{*this, "tp", llvm::cl::desc("The number of ranks; required"), llvm::cl::init(0)};
  Option<std::string> cluster{*this, "cluster",
                              llvm::cl::desc("A built-in cluster's name, or the path of a profile"),
                              llvm::cl::init(defaults.cluster)};
  Option<std::string> maxTokens{*this, "max-tokens",
                                llvm::cl::desc("The most tokens in a batch, such as 16k"),
                                llvm::cl::init(std::to_string(defaults.maxTokens))};
  Option<std::string> strategy{*this, "strategy",
                               llvm::cl::desc("auto, or the name of a registered strategy"),
                               llvm::cl::init(defaults.strategy)};
  Option<std::string> flow{*this, "flow",
                           llvm::cl::desc("auto, always or never: blocks flow through attention"),
                           llvm::cl::init("auto")};
  Option<bool> showAlternatives{
      *this, "show-rivals",
      llvm::cl::desc("Add an analysis remark with the best time of each strategy")};
  Option<bool> sequenceParallel{
      *this, "sequence-parallel",
      llvm::cl::desc("Split the residual stream by rows; otherwise sums are all-reduces"),
      llvm::cl::init(defaults.isSequenceParallel)};
  Option<std::string> mode{*this, "mode", llvm::cl::desc("infer or train"),
                           llvm::cl::init("infer")};
  Option<std::string> freeze{*this, "freeze",
                             llvm::cl::desc("A regular expression for the weights not to train")};
  Option<std::string> recompute{*this, "recompute", llvm::cl::desc("none, selective or full"),
                                llvm::cl::init("none")};
  Option<bool> regather{*this, "regather",
                        llvm::cl::desc("Gather inputs again in the backward pass")};
  Option<bool> deterministic{*this, "deterministic",
                             llvm::cl::desc("Attention gradients with the same bits in every run")};
};

LogicalResult addPipeline(OpPassManager &passes, StringRef text,
                          function_ref<LogicalResult(const Twine &)> refuse) {
  PipelineOptions given;
  if (failed(given.parseFromString(text)))
    return failure();
  if (given.mode != "infer" && given.mode != "train")
    return refuse("unknown mode '" + given.mode + "'; use infer or train");
  const std::optional<Recompute> recompute = parseRecompute(given.recompute);
  if (!recompute)
    return refuse("unknown recompute '" + given.recompute + "'; use none, selective or full");
  const std::optional<int64_t> maxTokens = readCount(given.maxTokens);
  if (!maxTokens)
    return refuse("max-tokens cannot be '" + given.maxTokens + "'; give a count, as in 16k");
  const std::optional<FlowMode> flow = plan::fromString<FlowMode>(given.flow.getValue());
  if (!flow)
    return refuse("unknown flow '" + given.flow + "'; use auto, always or never");
  const CompileOptions options{.tp = given.tp,
                               .cluster = given.cluster,
                               .maxTokens = *maxTokens,
                               .strategy = given.strategy,
                               .showsAlternatives = given.showAlternatives,
                               .isSequenceParallel = given.sequenceParallel,
                               .isTraining = given.mode == "train",
                               .freeze = given.freeze,
                               .recompute = *recompute,
                               .regathers = given.regather,
                               .isDeterministic = given.deterministic,
                               .flow = *flow};
  if (const std::optional<std::string> conflict = findConflict(options))
    return refuse(*conflict);
  buildPipeline(passes, options);
  return success();
}

} // namespace

std::optional<Recompute> parseRecompute(StringRef name) {
  for (auto [index, known] : llvm::enumerate(recomputeNames))
    if (name == known)
      return static_cast<Recompute>(index);
  return std::nullopt;
}

std::optional<std::string> findConflict(const CompileOptions &options) {
  if (options.isTraining) {
    if (!options.isSequenceParallel)
      return "training needs sequence parallelism; turn it on, or use mode infer";
    return std::nullopt;
  }
  for (const auto &[isSet, name] : {std::pair{!options.freeze.empty(), "freeze"},
                                    {options.recompute != Recompute::None, "recompute"},
                                    {options.regathers, "regather"}})
    if (isSet)
      return std::string(name) + " is only for training; use mode train, or leave it out";
  return std::nullopt;
}

void addGraphPasses(OpPassManager &passes, const CompileOptions &options) {
  passes.addPass(createShardPass({options.tp, options.isSequenceParallel}));
  passes.addPass(createAbsorbAdaptersPass());
  if (options.isSequenceParallel)
    passes.addPass(createDecomposeAllReducePass());
  // Nested on the top-level functions, so that the reference stays as it was written.
  passes.addNestedPass<func::FuncOp>(createCanonicalizerPass());
  passes.addNestedPass<func::FuncOp>(createCSEPass());
  if (options.isTraining) {
    passes.addPass(createMergeMapsPass({.willDifferentiate = true}));
    // CSE must not follow: it would merge what is recomputed with what it stands in for.
    passes.addPass(createDifferentiatePass({options.freeze, options.recompute, options.regathers}));
  }
  passes.addPass(createMergeMapsPass());
  if (options.flow == FlowMode::Always ||
      (options.flow == FlowMode::Auto && options.strategy == "auto"))
    passes.addPass(createFormFlowPass({.required = options.flow == FlowMode::Always}));
  passes.addPass(createFormRegionsPass());
  passes.addPass(createFuseKernelsPass());
}

void buildPipeline(OpPassManager &passes, const CompileOptions &options,
                   std::vector<Choice> *choices) {
  passes.addPass(createRaisePass());
  passes.addPass(createInlineCallsPass());
  passes.addPass(createKeepReferencePass());
  addGraphPasses(passes, options);
  passes.addPass(
      createSchedulePass({options.cluster, std::to_string(options.maxTokens), options.strategy,
                          options.showsAlternatives, options.isDeterministic, options.mustFit,
                          options.flow == FlowMode::Always},
                         choices));
}

void registerDialects(DialectRegistry &registry) {
  registry.insert<TpoDialect, sched::SchedDialect, arith::ArithDialect, func::FuncDialect,
                  math::MathDialect>();
}

void registerSchedulingPasses() {
  registerSchedulePasses();
  registerPassPipeline(
      "tpo-pipeline", "Every pass from an unsharded graph to a checked plan", addPipeline,
      [](function_ref<void(const mlir::detail::PassOptions &)> show) { show(PipelineOptions()); });
}

} // namespace tpo
