// The two ends of the compiler: a model's config to .mlir, and .mlir to a plan.
#include "plan/Error.h"
#include "plan/Files.h"
#include "tpo/Export/ExportPlan.h"
#include "tpo/Import/GraphFile.h"
#include "tpo/Import/HfConfig.h"
#include "tpo/Import/Overwrite.h"

#include "mlir/Tools/mlir-translate/Translation.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/SourceMgr.h"

using namespace mlir;
namespace cl = llvm::cl;

namespace {

struct Options {
  cl::OptionCategory category{"tpo-translate options"};
  cl::opt<std::string> input{cl::Positional, cl::desc("<input>"), cl::init("-"), cl::cat(category)};
  cl::opt<std::string> output{"o", cl::desc("Where to write (default: standard output)"),
                              cl::value_desc("file"), cl::init("-"), cl::cat(category)};
  // Not one of MLIR's registered translations, whose input has to be a file.
  cl::opt<bool> importConfig{
      "import-hf-config",
      cl::desc("Import the layers of a config.json, a folder holding one, or a built-in model"),
      cl::cat(category)};
  cl::opt<int64_t> layers{"layers", cl::desc("Import only the first so many layers"),
                          cl::value_desc("N"), cl::cat(category)};
  cl::opt<std::string> dtype{"dtype", cl::desc("Import with this element type"),
                             cl::value_desc("bf16|f16|f32"), cl::cat(category)};
  cl::opt<const Translation *, false, TranslationParser> translation{cl::desc("From .mlir:"),
                                                                     cl::cat(category)};
};

LogicalResult importConfig(const Options &options, MLIRContext &context, raw_ostream &output) {
  const ScopedDiagnosticHandler handler(
      &context, [](Diagnostic &error) { llvm::errs() << "error: " << error << "\n"; });
  tpo::ImportOptions importOptions{.dtype = options.dtype.getValue()};
  if (options.layers.getNumOccurrences() > 0)
    importOptions.layers = options.layers;
  const StringRef model = options.input == "-" ? "/dev/stdin" : StringRef(options.input);
  OwningOpRef<ModuleOp> module = tpo::importModel(model, importOptions, &context);
  if (!module)
    return failure();
  module->print(output);
  output << "\n";
  return success();
}

LogicalResult translate(const Options &options, MLIRContext &context, raw_ostream &output) {
  if (options.layers.getNumOccurrences() > 0 || options.dtype.getNumOccurrences() > 0)
    throw tpo::Error(tpo::ErrorKind::InvalidArgument,
                     "--layers and --dtype apply only to --import-hf-config; remove them");
  std::unique_ptr<llvm::MemoryBuffer> input = tpo::readGraphFile(options.input);
  const auto sources = std::make_shared<llvm::SourceMgr>();
  sources->AddNewSourceBuffer(std::move(input), SMLoc());
  const SourceMgrDiagnosticHandler handler(*sources, &context);
  return (*options.translation)(sources, output, &context);
}

LogicalResult run(const Options &options) {
  if (options.importConfig == (options.translation != nullptr))
    throw tpo::Error(tpo::ErrorKind::InvalidArgument,
                     "expected one translation; give --import-hf-config or --export-plan");
  if (options.output != "-")
    tpo::refuseOverwrite("-o", options.output, options.input);
  MLIRContext context(MLIRContext::Threading::DISABLED);
  context.printOpOnDiagnostic(false);
  std::string text;
  llvm::raw_string_ostream output(text);
  if (failed(options.importConfig ? importConfig(options, context, output)
                                  : translate(options, context, output)))
    return failure();
  if (options.output == "-")
    llvm::outs() << text;
  else
    tpo::plan::writeFileAtomically(options.output, text);
  return success();
}

} // namespace

int main(int argc, char **argv) {
  const llvm::InitLLVM llvm(argc, argv);
  tpo::registerExportPlanTranslation();
  Options options;
  cl::HideUnrelatedOptions(options.category);
  cl::ParseCommandLineOptions(argc, argv, "Imports a model, or exports a plan\n");
  try {
    return succeeded(run(options)) ? EXIT_SUCCESS : EXIT_FAILURE;
  } catch (const tpo::Error &error) {
    llvm::errs() << "error: " << error.what() << "\n";
    return EXIT_FAILURE;
  }
}
