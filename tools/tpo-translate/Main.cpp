// The two ends of the compiler: a model's config to .mlir, and .mlir to a plan.
#include "support/Error.h"
#include "support/Files.h"
#include "tpo/Driver/Program.h"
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
      cl::desc("Import a config.json, a folder holding one, or a built-in model"),
      cl::cat(category)};
  cl::opt<const Translation *, false, TranslationParser> translation{cl::desc("From .mlir:"),
                                                                     cl::cat(category)};

  cl::OptionCategory importing{"Options of --import-hf-config"};
  cl::opt<int64_t> layers{"layers", cl::desc("Only the first so many layers, with neither end"),
                          cl::value_desc("N"), cl::cat(importing)};
  cl::opt<std::string> range{"layer-range",
                             cl::desc("Only layers A to B - 1, with the ends that they reach"),
                             cl::value_desc("A:B"), cl::cat(importing)};
  cl::opt<std::string> ends{"ends", cl::desc("Whether to include the embedding and the head"),
                            cl::value_desc("none|embedding|head|both"), cl::cat(importing)};
  cl::opt<std::string> dtype{"dtype", cl::desc("The element type"), cl::value_desc("bf16|f16|f32"),
                             cl::cat(importing)};
  cl::opt<std::string> mode{"mode", cl::desc("With train, the head also gives the loss"),
                            cl::value_desc("infer|train"), cl::init("infer"), cl::cat(importing)};
  cl::opt<bool> noDropout{"no-dropout", cl::desc("Train without the config's dropout"),
                          cl::cat(importing)};
  cl::opt<bool> allowUnsupported{"allow-unsupported",
                                 cl::desc("Import a model that can be sharded but not compiled"),
                                 cl::cat(importing)};
};

tpo::ImportOptions getImportOptions(const Options &options) {
  if (options.mode != "infer" && options.mode != "train")
    throw tpo::Error(tpo::ErrorKind::InvalidArgument, "unknown mode '", options.mode.getValue(),
                     "'; use infer or train");
  tpo::ImportOptions result = {.dtype = options.dtype.getValue(),
                               .isTraining = options.mode == "train",
                               .ignoresDropout = options.noDropout,
                               .allowsUnsupported = options.allowUnsupported};
  if (options.layers.getNumOccurrences() > 0)
    result.layers = options.layers;
  if (options.range.getNumOccurrences() > 0)
    result.range = tpo::parseLayerRange(options.range);
  if (options.ends.getNumOccurrences() > 0)
    result.ends = tpo::parseEnds(options.ends);
  return result;
}

LogicalResult importConfig(const Options &options, MLIRContext &context, raw_ostream &output) {
  const ScopedDiagnosticHandler handler(
      &context, [](Diagnostic &error) { llvm::errs() << "error: " << error << "\n"; });
  const StringRef model = options.input == "-" ? "/dev/stdin" : StringRef(options.input);
  OwningOpRef<ModuleOp> module = tpo::importModel(model, getImportOptions(options), &context);
  if (!module)
    return failure();
  module->print(output);
  output << "\n";
  return success();
}

LogicalResult translate(const Options &options, MLIRContext &context, raw_ostream &output) {
  for (const auto &[name, option] : cl::getRegisteredOptions())
    if (option->getNumOccurrences() > 0 &&
        llvm::is_contained(option->Categories, &options.importing))
      throw tpo::Error(tpo::ErrorKind::InvalidArgument, "--", name.str(),
                       " applies only to --import-hf-config; remove it");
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
    tpo::writeFileAtomically(options.output, text);
  return success();
}

} // namespace

int main(int argc, char **argv) {
  const llvm::InitLLVM llvm(argc, argv);
  tpo::setUpProgram();
  tpo::registerExportPlanTranslation();
  Options options;
  cl::HideUnrelatedOptions({&options.category, &options.importing});
  cl::ParseCommandLineOptions(argc, argv, "Imports a model, or exports a plan\n");
  try {
    return succeeded(run(options)) ? EXIT_SUCCESS : EXIT_FAILURE;
  } catch (const tpo::Error &error) {
    llvm::errs() << "error: " << error.what() << "\n";
    return EXIT_FAILURE;
  }
}
