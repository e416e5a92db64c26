#include "tpo/Conversion/Pipeline.h"

#include "Sched/SchedOps.h"
#include "Tpo/TpoDialect.h"
#include "tpo/Conversion/Passes.h"
#include "tpo/Transforms/Passes.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Transforms/Passes.h"

using namespace mlir;

namespace tpo {
namespace {

#define GEN_PASS_REGISTRATION
#include "lib/Conversion/Passes.h.inc"

struct PipelineOptions : PassPipelineOptions<PipelineOptions> {
  CompileOptions defaults;
  Option<int> tp{*this, "tp", llvm::cl::desc("The number of ranks; required"), llvm::cl::init(0)};
  Option<std::string> cluster{*this, "cluster",
                              llvm::cl::desc("A built-in cluster's name, or the path of a profile"),
                              llvm::cl::init(defaults.cluster)};
  Option<int64_t> maxTokens{*this, "max-tokens", llvm::cl::desc("The most tokens in a batch"),
                            llvm::cl::init(defaults.maxTokens)};
  Option<std::string> strategy{*this, "strategy",
                               llvm::cl::desc("auto, serial, chunked, pipelined or fused"),
                               llvm::cl::init(defaults.strategy)};
};

} // namespace

void buildPipeline(OpPassManager &passes, const CompileOptions &options,
                   std::vector<Choice> *choices) {
  passes.addPass(createKeepReferencePass());
  passes.addPass(createShardPass({options.tp}));
  passes.addPass(createDecomposeAllReducePass());
  // Nested on the top-level functions, so that the reference stays as it was written.
  passes.addNestedPass<func::FuncOp>(createCanonicalizerPass());
  passes.addNestedPass<func::FuncOp>(createCSEPass());
  passes.addPass(createFormRegionsPass());
  passes.addPass(
      createChooseSchedulePass({options.cluster, options.maxTokens, options.strategy}, choices));
  passes.addPass(createExpandSchedulePass());
  passes.addPass(createAssignLanesPass());
  passes.addPass(createLayoutWorkspacePass());
  passes.addPass(createCheckPass());
}

void registerDialects(DialectRegistry &registry) {
  registry.insert<TpoDialect, sched::SchedDialect, func::FuncDialect>();
}

void registerConversionPasses() {
  registerSchedulePasses();
  static const PassPipelineRegistration<PipelineOptions> pipeline(
      "tpo-pipeline", "Every pass from an unsharded graph to a checked plan",
      [](OpPassManager &passes, const PipelineOptions &options) {
        buildPipeline(passes, {options.tp, options.cluster.getValue(), options.maxTokens,
                               options.strategy.getValue()});
      });
}

} // namespace tpo
