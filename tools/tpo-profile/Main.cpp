// Times this machine's GPU, and writes a cluster profile that fits it.
#include "Fit.h"
#include "Measure.h"
#include "ProfileText.h"
#include "Report.h"
#include "plan/json/PlanJson.h"
#include "support/Error.h"
#include "support/Files.h"

#include "llvm/ADT/StringExtras.h"

#include <CLI/CLI.hpp>
#include <filesystem>
#include <iostream>
#include <unistd.h>

namespace tpo::profile {
namespace {

struct Options {
  std::string output;
  std::string base;
  std::vector<std::string> plans;
  bool json = false;
};

Cluster orThrow(llvm::Expected<Cluster> cluster) {
  if (!cluster)
    throw std::runtime_error(llvm::toString(cluster.takeError()));
  return std::move(*cluster);
}

/// Finds bad flags before the measurements, and not after them.
void requireValid(const Options &options) {
  const std::filesystem::path path = options.output;
  const std::filesystem::path folder = path.has_parent_path() ? path.parent_path() : ".";
  const bool isWritable =
      std::filesystem::exists(path)
          ? !std::filesystem::is_directory(path) && access(path.c_str(), W_OK) == 0
          : std::filesystem::is_directory(folder) && access(folder.c_str(), W_OK) == 0;
  if (!path.has_filename() || !isWritable)
    throw Error(ErrorKind::InvalidArgument, "cannot write '", options.output,
                "'; give -o a file in a folder that exists and can be written");
  std::error_code absent;
  for (const std::string &plan : options.plans)
    if (std::filesystem::equivalent(path, plan, absent))
      throw Error(ErrorKind::InvalidArgument, "-o would replace the plan '", plan,
                  "'; give it another file");
  if (!options.base.empty() && !llvm::is_contained(builtinClusterNames(), options.base))
    throw Error(ErrorKind::InvalidArgument, "'", options.base,
                "' is not a built-in profile; give --cluster one of ",
                llvm::join(builtinClusterNames(), ", "));
}

Cluster loadBase(const Options &options, const Gpu &gpu) {
  const llvm::StringRef name = options.base.empty() ? builtinProfileFor(gpu.name) : options.base;
  if (name.empty())
    throw Error(ErrorKind::InvalidArgument, "no built-in profile is for the ", gpu.name,
                "; give --cluster the one that is most like this machine, of ",
                llvm::join(builtinClusterNames(), ", "));
  return orThrow(loadCluster(name));
}

std::set<GemmFamily> gemmsToTune(const Options &options) {
  std::set<GemmFamily> families;
  for (const std::string &path : options.plans)
    families.merge(gemmsOf(plan::loadPlan(path)));
  return options.plans.empty() ? usualGemms() : families;
}

void profileGpu(const Options &options) {
  requireValid(options);
  const std::set<GemmFamily> families = gemmsToTune(options);
  Measurements measured{queryGpu()};
  const Cluster base = loadBase(options, measured.gpu);
  measureKernels(measured);
  measureAlgorithms(measured, families);
  measureOrdering(measured);
  measurePeerLink(measured);

  const std::string text = profileText(base, fitCluster(base, measured), measured);
  // Only a profile that the compiler takes is written, and the report judges it as it was rounded.
  const Cluster fitted = orThrow(parseCluster(text, options.output));
  writeFileAtomically(options.output, text);
  const Report report{measured, base, fitted};
  if (options.json)
    report.printJson(std::cout);
  else
    report.printText(std::cout);
}

int run(int argc, char **argv) {
  CLI::App app("Times the first GPU, and writes a cluster profile for tpo compile --cluster.");
  app.set_version_flag("--version", "tpo " TPO_VERSION_TEXT);
  Options options;
  app.add_option("-o,--output", options.output, "The profile to write")->required();
  app.add_option(
      "--cluster", options.base,
      "The built-in profile that gives what is not measured; default: by the GPU's name");
  app.add_option("--plan", options.plans,
                 "Choose cuBLASLt's algorithms for this plan's GEMMs; may be repeated");
  app.add_flag("--json", options.json, "Print every sample and its fit as JSON");
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success &request) {
    return app.exit(request);
  } catch (const CLI::ParseError &error) {
    throw Error(ErrorKind::InvalidArgument, error.what(), "; see tpo-profile --help");
  }
  profileGpu(options);
  return 0;
}

} // namespace
} // namespace tpo::profile

int main(int argc, char **argv) {
  try {
    const int status = tpo::profile::run(argc, argv);
    if (!std::cout.flush())
      throw std::runtime_error("cannot write the report; check where standard output leads");
    return status;
  } catch (const std::exception &error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
  }
}
