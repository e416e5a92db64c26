#include "tpo/Driver/OptMain.h"

#include "plan/Error.h"
#include "plan/Files.h"
#include "tpo/Conversion/Passes.h"
#include "tpo/Conversion/Pipeline.h"
#include "tpo/Import/GraphFile.h"
#include "tpo/Import/Overwrite.h"
#include "tpo/Transforms/Passes.h"

#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "mlir/Transforms/Passes.h"
#include "llvm/Support/InitLLVM.h"

using namespace mlir;

namespace {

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
  tpo::plan::writeFileAtomically(outputPath, text);
  return success();
}

} // namespace

int tpo::runOptTool(int argc, char **argv, DialectRegistry &registry) {
  const llvm::InitLLVM llvm(argc, argv);
  tpo::registerDialects(registry);
  registerCanonicalizerPass();
  registerCSEPass();
  tpo::registerTpoPasses();
  tpo::registerConversionPasses();

  auto [inputPath, outputPath] =
      registerAndParseCLIOptions(argc, argv, "Runs tpo's passes\n", registry);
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
