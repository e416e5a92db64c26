#include "LinkOptions.h"
#include "support/Files.h"
#include "tpo/Reports/CalibrationReport.h"
#include "tpo/Reports/Output.h"

namespace cl = llvm::cl;

namespace tpo {

cl::SubCommand calibrateCommand("calibrate", "Turn nccl-tests output into a cluster profile");

namespace {

using namespace network;

const cl::sub inCommand(calibrateCommand);

cl::list<std::string> logPaths(cl::Positional, inCommand, cl::desc("<log>..."));
TextOption clusterName("cluster", inCommand, cl::value_desc("BASE"),
                       cl::desc("The profile to start from (default the one for the log's GPU)"));
TextOption outputPath("o", inCommand, cl::value_desc("PROFILE"),
                      cl::desc("The YAML file to write"));
GroupOptions groupOptions(calibrateCommand);
LinkOptions linkOptions(calibrateCommand);
TextOption gpusPerNode("gpus-per-node", inCommand, cl::value_desc("N"),
                       cl::desc("For the profile, if the tests did not use them all"));
cl::opt<bool> json("json", inCommand, cl::desc("Print one JSON object"));

} // namespace

void runCalibrate() {
  if (logPaths.empty())
    refuse(
        "no log was given; name one or more files of nccl-tests output, or - for standard input");
  requireValues({&clusterName, &outputPath, &gpusPerNode});
  const LogHints hints = groupOptions.read(requireClusterFor(clusterName, "").topology.hostGpus());
  profile::LinkFitOptions options{.base = clusterName, .changes = linkOptions.read()};
  if (isGiven(gpusPerNode))
    options.gpusPerNode = parseCount(gpusPerNode, 1, 1024);

  const profile::LinkFit fit(readNcclLogs(logPaths, hints), options);
  if (isGiven(outputPath)) {
    for (const std::string &path : logPaths)
      requireDistinct(outputPath, path);
    requireDistinct(outputPath, fit.cluster.name);
    writeFileAtomically(outputPath, fit.toYaml());
  }
  if (json)
    printJsonObject(llvm::outs(), calibrationToJson(fit));
  else
    printCalibration(llvm::outs(), fit, outputPath);
}

} // namespace tpo
