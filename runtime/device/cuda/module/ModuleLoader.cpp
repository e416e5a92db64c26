// The shared library's `createCudaDevice`; see Module.h.
#include "device/cuda/CudaDevice.h"
#include "device/cuda/module/Module.h"
#include "tpo/tpo.h"

#include <dlfcn.h>
#include <filesystem>

namespace tpo::runtime {
namespace {

const CudaModule &loadModule() {
  Dl_info self{};
  dladdr(reinterpret_cast<void *>(loadModule), &self);
  const std::string path =
      std::filesystem::path(self.dli_fname).replace_filename(TPO_CUDA_MODULE_NAME);
  void *library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!library)
    throw Error(ErrorKind::Unsupported, "the CUDA executor could not be loaded (", dlerror(),
                "); install cuBLAS, NVRTC and cuDNN 9 for CUDA ", TPO_CUDA_MAJOR,
                ", or add them to LD_LIBRARY_PATH");
  const auto *module = static_cast<const CudaModule *>(dlsym(library, "tpoCudaModule"));
  if (!module || module->version != TPO_VERSION)
    throw Error(ErrorKind::Unsupported, path, " is from another release; install tpo again");
  return *module;
}

} // namespace

std::shared_ptr<Device> createCudaDevice(int ordinal) {
  static const CudaModule &module = loadModule();
  return module.createDevice(ordinal);
}

} // namespace tpo::runtime
