#include "Command.h"
#include "CompileReport.h"
#include "plan/Files.h"
#include "plan/Limits.h"
#include "plan/PlanJson.h"
#include "plan/Validate.h"
#include "tpo/Conversion/Pipeline.h"
#include "tpo/Export/ExportPlan.h"
#include "tpo/Import/GraphFile.h"
#include "tpo/Import/HfConfig.h"

namespace cl = llvm::cl;

namespace tpo {

cl::SubCommand compileCommand("compile", "Compile a model into a plan");

namespace {

const cl::sub inCommand(compileCommand);
const CompileOptions defaults;

TextOption model(cl::Positional, inCommand,
                 cl::desc("<config.json, its folder, a built-in name, or a graph in .mlir>"));
TextOption output("o", inCommand, cl::value_desc("PLAN"), cl::desc("Where to write the plan"));
TextOption tp("tp", inCommand, cl::value_desc("N"), cl::desc("Tensor-parallel ranks"));
TextOption clusterName("cluster", inCommand, cl::value_desc("C"), cl::init(defaults.cluster),
                       cl::desc("A built-in profile or a YAML file (default h100-sxm)"));
TextOption maxTokens("max-tokens", inCommand, cl::value_desc("N"),
                     cl::init(std::to_string(defaults.maxTokens)),
                     cl::desc("The most tokens in one batch (default 16384)"));
TextOption layers("layers", inCommand, cl::value_desc("N"),
                  cl::desc("Compile only the first N layers (default all)"));
TextOption mode("mode", inCommand, cl::value_desc("MODE"), cl::init("infer"), cl::desc("infer"));
TextOption dtype("dtype", inCommand, cl::value_desc("TYPE"),
                 cl::desc("bf16, f16 or f32 (default bf16, or f16 if the config says so)"));
TextOption strategy("strategy", inCommand, cl::value_desc("S"), cl::init(defaults.strategy),
                    cl::desc("auto (default), serial, chunked, pipelined or fused"));
cl::opt<bool> json("json", inCommand, cl::desc("Print the report as one JSON object"));

bool isGraphFile() { return llvm::StringRef(model).ends_with_insensitive(".mlir"); }

CompileOptions readCompileOptions() {
  if (model.empty())
    refuse("no model was given; name a config.json, its folder, a built-in model or an .mlir file");
  if (tp.empty())
    refuse("--tp is missing; give the number of ranks, as in --tp 8");
  if (output.empty())
    refuse("-o is missing; give the plan's path, as in -o plan.json");
  requireDistinct(output, model);
  requireDistinct(output, clusterName);

  if (mode == "train")
    refuse("--mode train is not supported yet; use --mode infer");
  requireOneOf(mode, {"infer"});
  requireOneOf(strategy, {"auto", "serial", "chunked", "pipelined", "fused"});

  return {.tp = static_cast<int>(parseCount(tp, 1, plan::maxRanks)),
          .cluster = clusterName,
          .maxTokens = parseCount(maxTokens, 1, plan::limits::tokens),
          .strategy = strategy};
}

mlir::OwningOpRef<mlir::ModuleOp> readModel(mlir::MLIRContext &context) {
  const bool hasLayers = layers.getNumOccurrences() > 0;
  if (isGraphFile()) {
    if (hasLayers || !dtype.empty())
      refuse("an .mlir graph states its own layers and types; leave out --layers and --dtype");
    return importGraph(model, &context);
  }
  ImportOptions options{.dtype = dtype};
  if (hasLayers)
    options.layers = parseCount(layers, 1, largestCount);
  return importModel(model, options, &context);
}

/// One line, which starts with a position where the user wrote the IR.
std::string describe(const mlir::Diagnostic &diagnostic) {
  const auto position = diagnostic.getLocation()->findInstanceOf<mlir::FileLineColLoc>();
  std::string message = llvm::StringRef(diagnostic.str()).split('\n').first.str();
  if (!position || !isGraphFile())
    return message;
  return concat(position.getFilename().str(), ":", position.getLine(), ":", position.getColumn(),
                ": ", message);
}

plan::Plan compile(const CompileOptions &options, std::vector<Choice> &choices) {
  mlir::DialectRegistry registry;
  registerDialects(registry);
  mlir::MLIRContext context(registry, mlir::MLIRContext::Threading::DISABLED);

  // Later errors follow from the first, and the report repeats what remarks say.
  std::string firstError;
  const mlir::ScopedDiagnosticHandler handler(&context, [&](mlir::Diagnostic &diagnostic) {
    if (diagnostic.getSeverity() == mlir::DiagnosticSeverity::Error && firstError.empty())
      firstError = describe(diagnostic);
    if (diagnostic.getSeverity() == mlir::DiagnosticSeverity::Warning)
      llvm::errs() << "warning: " << describe(diagnostic) << "\n";
  });

  mlir::PassManager passes(&context);
  buildPipeline(passes, options, &choices);
  const mlir::OwningOpRef<mlir::ModuleOp> module = readModel(context);
  if (!module || mlir::failed(passes.run(*module)))
    refuse(firstError);
  mlir::FailureOr<plan::Plan> plan = exportPlan(*module);
  if (mlir::failed(plan))
    refuse(firstError);
  plan::validate(*plan);
  return std::move(*plan);
}

} // namespace

void runCompile() {
  const CompileOptions options = readCompileOptions();
  const Cluster cluster = requireCluster(options.cluster);
  std::vector<Choice> choices;
  const plan::Plan plan = compile(options, choices);
  const CompileReport report(cluster, plan, choices, output);

  plan::writeFileAtomically(output, plan::toJson(plan));
  if (json)
    report.printJson(llvm::outs());
  else
    report.print(llvm::outs());
}

} // namespace tpo
