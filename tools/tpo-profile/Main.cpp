// Times this machine's GPU, and writes a cluster profile that fits it.
#include "support/Error.h"
#include "support/Files.h"
#include "tpo/Profiling/GpuProfile.h"
#include "tpo/Reports/ProfileReport.h"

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
  requireValid(options);
  const GpuProfile profile = profileGpu(options.base, options.plans, options.output);
  writeFileAtomically(options.output, profile.text);
  const Report report{profile.measured, profile.base, profile.fitted};
  options.json ? report.printJson(std::cout) : report.printText(std::cout);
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
