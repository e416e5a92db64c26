#include "tpo/Driver/OptMain.h"

#include "Tpo/TpoDialect.h"
#include "support/Error.h"
#include "support/Files.h"
#include "tpo/Driver/Program.h"
#include "tpo/Import/GraphFile.h"
#include "tpo/Import/Overwrite.h"
#include "tpo/Scheduling/Passes.h"
#include "tpo/Scheduling/Pipeline.h"
#include "tpo/Transforms/Passes.h"

#include "mlir/Dialect/Func/Extensions/InlinerExtension.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "mlir/Transforms/InliningUtils.h"
#include "mlir/Transforms/Passes.h"
#include "llvm/Support/InitLLVM.h"

using namespace mlir;

namespace {

/// No op of the dialect depends on the function that it stands in.
struct InlineAnywhere : DialectInlinerInterface {
  using DialectInlinerInterface::DialectInlinerInterface;
  using DialectInlinerInterface::isLegalToInline;

  bool isLegalToInline(Operation * /*op*/, Region * /*destination*/, bool /*wouldBeCloned*/,
                       IRMapping & /*mapping*/) const override {
    return true;
  }

  /// Into the body of a map.
  bool isLegalToInline(Region * /*destination*/, Region *source, bool /*wouldBeCloned*/,
                       IRMapping & /*mapping*/) const override {
    return source->hasOneBlock();
  }
};

void registerStandardPasses(DialectRegistry &registry) {
  registerCanonicalizerPass();
  registerCSEPass();
  registerInlinerPass();
  registerPrintIRPass();
  registerPrintOpStatsPass();
  registerStripDebugInfoPass();
  registerSymbolDCEPass();
  registerSymbolPrivatizePass();
  registerTopologicalSortPass();
  registerViewOpGraphPass();
  func::registerInlinerExtension(registry);
  registry.addExtension(+[](MLIRContext * /*context*/, tpo::TpoDialect *dialect) {
    dialect->addInterfaces<InlineAnywhere>();
  });
}

/// A plugin would bring a second copy of MLIR, since the tool links its own and exports none of it.
void removePluginOptions() {
  for (const char *name : {"load-dialect-plugin", "load-pass-plugin"})
    if (llvm::cl::Option *option = llvm::cl::getRegisteredOptions().lookup(name))
      option->removeArgument();
}

LogicalResult run(const std::string &inputPath, const std::string &outputPath,
                  DialectRegistry &registry) {
  std::unique_ptr<llvm::MemoryBuffer> input = tpo::readGraphFile(inputPath);
  const MlirOptMainConfig config = MlirOptMainConfig::createFromCLOptions();
  if (outputPath == "-")
    return MlirOptMain(llvm::outs(), std::move(input), registry, config);

  tpo::refuseOverwrite("-o", outputPath, inputPath);
  // MLIR's own driver opens the output first, and deletes it when a pass fails.
  std::string text;
  llvm::raw_string_ostream output(text);
  if (failed(MlirOptMain(output, std::move(input), registry, config)))
    return failure();
  tpo::writeFileAtomically(outputPath, text);
  return success();
}

} // namespace

int tpo::runOptTool(int argc, char **argv, DialectRegistry &registry) {
  const llvm::InitLLVM llvm(argc, argv);
  tpo::setUpProgram();
  tpo::registerDialects(registry);
  registerStandardPasses(registry);
  tpo::registerTpoPasses();
  tpo::registerSchedulingPasses();

  const std::string overview = registerCLIOptions("Runs tpo's passes\n", registry);
  removePluginOptions();
  auto [inputPath, outputPath] = parseCLIOptions(argc, argv, overview);
  // These options list something and read no input, so they must not wait for any.
  const MlirOptMainConfig config = MlirOptMainConfig::createFromCLOptions();
  if (config.shouldShowDialects() || config.shouldListPasses())
    return asMainReturnCode(MlirOptMain(llvm::outs(), nullptr, registry, config));
  try {
    return asMainReturnCode(run(inputPath, outputPath, registry));
  } catch (const tpo::Error &error) {
    llvm::errs() << "error: " << error.what() << "\n";
    return EXIT_FAILURE;
  }
}
