#include "api/Devices.h"

#include "device/cpu/CpuDevice.h"
#include "device/cuda/CudaDevice.h"

#include <dlfcn.h>

namespace tpo::runtime {
#ifdef TPO_HAS_CUDA
namespace {

/// Asks the driver itself, since CUDA's libraries fail beside an old one with no word of versions.
void requireCudaDriver() {
  constexpr int oldestVersion = TPO_CUDA_MAJOR == 12 ? 12080 : 13000;
  constexpr const char *remedy =
      TPO_CUDA_MAJOR == 12 ? "12.8; install driver 570 or later"
                           : "13.0; install driver 580 or later, or build tpo for CUDA 12.8";
  static void *const driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  const auto getVersion =
      reinterpret_cast<int (*)(int *)>(driver ? dlsym(driver, "cuDriverGetVersion") : nullptr);
  int version = 0;
  if (!getVersion || getVersion(&version) != 0)
    throw Error(ErrorKind::Unsupported, "there is no usable GPU (no driver was found); check the "
                                        "NVIDIA driver with nvidia-smi, or run on the CPU");
  if (version < oldestVersion)
    throw Error(ErrorKind::Unsupported, "the NVIDIA driver is for CUDA ", version / 1000, ".",
                version % 1000 / 10, ", but tpo needs CUDA ", remedy);
}

} // namespace
#endif

std::shared_ptr<Device> createDevice(tpo_device_t kind, [[maybe_unused]] int cudaOrdinal) {
  if (kind == TPO_DEVICE_CPU)
    return createCpuDevice();
  if (kind != TPO_DEVICE_CUDA)
    throw Error(ErrorKind::InvalidArgument, "there is no device ", kind,
                "; use TPO_DEVICE_CPU or TPO_DEVICE_CUDA");
#ifdef TPO_HAS_CUDA
  requireCudaDriver();
  return createCudaDevice(cudaOrdinal);
#else
  throw Error(ErrorKind::Unsupported,
              "this build has no CUDA executor; install the CUDA toolkit and build again");
#endif
}

} // namespace tpo::runtime
