#include "harness/Targets.h"

#include "api/Sized.h"
#include "executor/CustomCalls.h"

#include <dlfcn.h>
#include <filesystem>

namespace tpo::harness {

TargetLibrary::TargetLibrary(std::string file) : path(std::move(file)) {
  if (path.empty())
    return;
  // A bare name would be looked for among the system's libraries.
  void *library = dlopen(std::filesystem::absolute(path).c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr)
    throw Error(ErrorKind::InvalidArgument, "cannot load the targets: ", dlerror());
  find = reinterpret_cast<tpo_find_target_fn>(dlsym(library, "tpo_find_target"));
  if (find == nullptr)
    throw Error(ErrorKind::InvalidArgument, "'", path,
                "' does not export tpo_find_target; define it with C linkage");
}

Targets TargetLibrary::targetsFor(const plan::Plan &plan, tpo_device_t device) const {
  return findAll(plan, device, "have tpo_find_target return it");
}

Targets TargetLibrary::targetsForReference(const plan::Plan &plan) const {
  return findAll(plan, TPO_DEVICE_CPU, "the reference runs on that, so leave out --check");
}

Targets TargetLibrary::findAll(const plan::Plan &plan, tpo_device_t device,
                               const char *wayOut) const {
  Targets targets;
  for (const auto &[name, use] : runtime::targetsOf(plan)) {
    if (find == nullptr)
      throw Error(ErrorKind::InvalidArgument, "the plan calls the target '", name,
                  "'; give its library with --targets");
    const tpo_target_t *found = find(name.c_str(), device);
    const tpo_target_t target = found ? runtime::readSized(found, "target") : tpo_target_t{};
    if (!target.forward || (use.callsBackward && !target.backward))
      throw Error(ErrorKind::InvalidArgument, "'", path, "' has no ",
                  target.forward ? "backward" : "forward", " function of the target '", name,
                  "' for ", device == TPO_DEVICE_CPU ? "the CPU" : "CUDA", "; ", wayOut);
    targets[name] = target;
  }
  return targets;
}

} // namespace tpo::harness
