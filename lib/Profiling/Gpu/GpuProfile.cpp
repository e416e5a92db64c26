#include "tpo/Profiling/GpuProfile.h"

#include "Measure.h"
#include "plan/json/PlanJson.h"
#include "support/Error.h"
#include "tpo/Profiling/Fit.h"
#include "tpo/Profiling/ProfileText.h"
#include "tpo/Simulator/ChooseCluster.h"

#include "llvm/ADT/StringExtras.h"

namespace tpo::profile {
namespace {

Cluster loadBase(llvm::StringRef base, const Gpu &gpu) {
  const llvm::StringRef name = base.empty() ? builtinProfileFor(gpu.name) : base;
  if (name.empty())
    throw Error(ErrorKind::InvalidArgument, "no built-in profile is for the ", gpu.name,
                "; give --cluster the one that is most like this machine, of ",
                llvm::join(builtinClusterNames(), ", "));
  return requireCluster(name);
}

std::set<GemmFamily> gemmsToTune(const std::vector<std::string> &planPaths) {
  std::set<GemmFamily> families;
  for (const std::string &path : planPaths)
    families.merge(gemmsOf(plan::loadPlan(path)));
  return planPaths.empty() ? usualGemms() : families;
}

} // namespace

GpuProfile profileGpu(const std::string &base, const std::vector<std::string> &planPaths,
                      const std::string &name) {
  const std::set<GemmFamily> families = gemmsToTune(planPaths);
  GpuProfile profile{.measured = {queryGpu()}};
  Measurements &measured = profile.measured;
  profile.base = loadBase(base, measured.gpu);
  measureKernels(measured);
  measureAlgorithms(measured, families);
  measureOrdering(measured);
  measurePeerLink(measured);

  profile.text = profileText(profile.base, fitCluster(profile.base, measured), measured);
  llvm::Expected<Cluster> fitted = parseCluster(profile.text, name);
  if (!fitted)
    throw Error(ErrorKind::Device, llvm::toString(fitted.takeError()));
  profile.fitted = std::move(*fitted);
  return profile;
}

} // namespace tpo::profile
