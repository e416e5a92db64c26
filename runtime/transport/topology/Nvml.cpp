#include "transport/topology/Nvml.h"

#include <dlfcn.h>
#include <optional>

namespace tpo::runtime {
namespace {

/// It is never shut down, since the engine may use it too.
std::optional<Nvml> loadNvml() {
  void *module = dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL);
  const auto load = [&]<typename Function>(Function *&function, const char *symbol) {
    function = reinterpret_cast<Function *>(dlsym(module, symbol));
    return function != nullptr;
  };
  Nvml nvml;
  Nvml::Result (*start)() = nullptr;
  if (module && load(start, "nvmlInit_v2") && load(nvml.findGpu, "nvmlDeviceGetHandleByUUID") &&
      load(nvml.getP2pStatus, "nvmlDeviceGetP2PStatus") &&
      load(nvml.getCommonAncestor, "nvmlDeviceGetTopologyCommonAncestor") && start() == 0)
    return nvml;
  return std::nullopt;
}

} // namespace

const Nvml *Nvml::get() {
  static const std::optional<Nvml> library = loadNvml();
  return library ? &*library : nullptr;
}

} // namespace tpo::runtime
