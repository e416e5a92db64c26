#include "bench/Benchmarks.h"

#include <CLI/CLI.hpp>
#include <iostream>

using namespace tpo::bench;

namespace {

int run(int argc, char **argv) {
  CLI::App app("Times compiled plans on one GPU, and prints JSON. benchmarks/gpu drives it.");
  app.set_version_flag("--version", "tpo " TPO_VERSION_TEXT);
  std::string measurement;
  std::string cluster = "h100-sxm";
  std::vector<std::pair<std::string, std::string>> plans;
  Request request{.rounds = 21, .sequenceLength = 4096};
  app.add_option("measurement", measurement)
      ->required()
      ->check(CLI::IsMember({"paced", "layers", "pcie", "replay", "batches", "kernels", "layer",
                             "host", "decode", "fused", "overheads", "trials"}));
  app.add_option("--plan", plans,
                 "A strategy's name, then a plan of one region, or of two or more layers");
  app.add_option("--cluster", cluster, "Paces the link, and predicts");
  app.add_option("--tokens", request.tokens)
      ->delimiter(',')
      ->transform(CLI::AsSizeValue(/*kb_is_1000=*/false))
      ->check(CLI::PositiveNumber);
  app.add_option("--lengths-file", request.lengthsFile,
                 "For batches, layers and replay: one length a line");
  app.add_option("--machine", request.machine, "For trials: the peer link")
      ->check(CLI::IsMember({"nominal", "harsh", "slow"}));
  app.add_option_function<std::string>(
      "--cache", [](const std::string &path) { setenv("TPO_CACHE_DIR", path.c_str(), 1); },
      "A folder to use in place of the user's cache");
  app.add_option("--rounds", request.rounds)->check(CLI::PositiveNumber);
  app.add_option("--length", request.sequenceLength,
                 "For layer, layers and replay: of each sequence")
      ->transform(CLI::AsSizeValue(/*kb_is_1000=*/false))
      ->check(CLI::PositiveNumber);
  CLI11_PARSE(app, argc, argv);

  auto loaded = tpo::loadCluster(cluster);
  if (!loaded)
    throw std::runtime_error(llvm::toString(loaded.takeError()));
  request.cluster = *loaded;
  request.plans.insert(plans.begin(), plans.end());
  if (measurement == "overheads")
    std::cout << timeOverheads(request.rounds) << '\n';
  else if (measurement == "fused")
    std::cout << timeFusedGemms(request.rounds) << '\n';
  else if (measurement == "batches" && request.plans.size() != 1)
    throw std::runtime_error("batches times one plan; give --plan once");
  else if (measurement == "batches")
    std::cout << timePackedBatches(request) << '\n';
  else if (measurement == "trials" && !request.plans.contains("auto"))
    throw std::runtime_error("there is no plan to try; add --plan auto FILE");
  else if (measurement == "trials" && (request.tokens.empty() || request.plans.contains("serial")))
    std::cout << timeTrials(request) << '\n';
  else if (!request.plans.contains("serial"))
    throw std::runtime_error("there is no baseline; add --plan serial FILE");
  else if (measurement == "replay")
    std::cout << checkSchedules(request) << '\n';
  else if (measurement == "layer")
    std::cout << timeLayers(request) << '\n';
  else if (measurement == "layers")
    std::cout << timeWholeLayers(request) << '\n';
  else if (measurement == "host")
    std::cout << timeHost(request) << '\n';
  else if (measurement == "decode")
    std::cout << timeDecodeSteps(request) << '\n';
  else if (measurement == "kernels")
    std::cout << timeKernels(request) << '\n';
  else
    std::cout << (measurement == "paced" ? timePacedRegions : timePcieRegions)(request) << '\n';
  return 0;
}

} // namespace

int main(int argc, char **argv) {
  try {
    const int status = run(argc, argv);
    if (!std::cout.flush())
      throw std::runtime_error("cannot write the report; check where standard output leads");
    return status;
  } catch (const std::exception &error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
  }
}
