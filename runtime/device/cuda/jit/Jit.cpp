#include "device/cuda/jit/Jit.h"

#include "device/cuda/CudaSupport.h"
#include "device/cuda/jit/DiskCache.h"

#include <cudaTypedefs.h>
#include <dlfcn.h>
#include <filesystem>
#include <map>
#include <mutex>
#include <nvrtc.h>
#include <span>
#include <vector>

namespace tpo::runtime::cuda {
namespace {

void checkNvrtc(nvrtcResult status) {
  if (status != NVRTC_SUCCESS)
    throw Error(ErrorKind::Device, "NVRTC failed: ", nvrtcGetErrorString(status));
}

std::string nvrtcRelease() {
  int major = 0;
  int minor = 0;
  checkNvrtc(nvrtcVersion(&major, &minor));
  return concat(major, ".", minor);
}

/// NVRTC opens this library by name, which fails in a wheel's folder that no loader looks in.
void loadNvrtcBuiltins() {
  if (Dl_info nvrtc{}; dladdr(reinterpret_cast<void *>(nvrtcVersion), &nvrtc) != 0)
    dlopen(std::filesystem::path(nvrtc.dli_fname)
               .replace_filename("libnvrtc-builtins.so." + nvrtcRelease())
               .c_str(),
           RTLD_NOW | RTLD_LOCAL);
}

std::string runNvrtc(const std::string &source, std::span<const char *const> options, bool isPtx) {
  static std::once_flag once;
  std::call_once(once, loadNvrtcBuiltins);
  nvrtcProgram program = nullptr;
  checkNvrtc(nvrtcCreateProgram(&program, source.c_str(), "tpo.cu", 0, nullptr, nullptr));
  const std::unique_ptr<nvrtcProgram, decltype(&nvrtcDestroyProgram)> owner(&program,
                                                                            nvrtcDestroyProgram);
  const auto read = [&](auto getSize, auto get) {
    size_t size = 0;
    checkNvrtc(getSize(program, &size));
    std::string bytes(size, '\0');
    checkNvrtc(get(program, bytes.data()));
    return bytes;
  };
  if (const nvrtcResult status =
          nvrtcCompileProgram(program, static_cast<int>(options.size()), options.data());
      status != NVRTC_SUCCESS)
    throw Error(ErrorKind::Device, "NVRTC could not compile a kernel (",
                nvrtcGetErrorString(status),
                "): ", read(nvrtcGetProgramLogSize, nvrtcGetProgramLog).c_str());
  return isPtx ? read(nvrtcGetPTXSize, nvrtcGetPTX) : read(nvrtcGetCUBINSize, nvrtcGetCUBIN);
}

/// The newest that NVRTC knows, up to the GPU's own.
int chooseArchitecture(int gpu) {
  int count = 0;
  checkNvrtc(nvrtcGetNumSupportedArchs(&count));
  std::vector<int> known(count);
  checkNvrtc(nvrtcGetSupportedArchs(known.data()));
  int newest = known.front();
  for (const int architecture : known)
    if (architecture <= gpu)
      newest = std::max(newest, architecture);
  return newest;
}

} // namespace

std::string compileJitSource(const std::string &source, int architecture, bool isPtx) {
  const std::string target =
      concat("--gpu-architecture=", isPtx ? "compute_" : "sm_", architecture);
  const std::array options{target.c_str(), "--std=c++17", "--device-as-default-execution-space",
                           "--prec-div=false", "--prec-sqrt=false"};
  std::string key = "// NVRTC " + nvrtcRelease();
  for (const char *option : options)
    key += concat(" ", option);
  key += "\n" + source;
  if (std::optional<std::string> cached = readCachedKernel(key))
    return std::move(*cached);
  std::string image = runNvrtc(source, options, isPtx);
  writeCachedKernel(key, image);
  return image;
}

JitKernel loadJitKernel(const std::string &source, const char *name) {
  struct Library {
    /// The driver may read it again when it loads the library on another device.
    std::string image;
    cudaLibrary_t handle = nullptr;
  };
  static std::mutex mutex;
  static std::map<std::pair<int, std::string>, Library> libraries;

  const int gpu = (10 * currentDeviceAttribute(cudaDevAttrComputeCapabilityMajor)) +
                  currentDeviceAttribute(cudaDevAttrComputeCapabilityMinor);
  JitKernel kernel{.architecture = chooseArchitecture(gpu)};
  {
    const std::scoped_lock lock(mutex);
    Library &library = libraries[{gpu, source}];
    if (library.handle == nullptr) {
      library.image = compileJitSource(source, kernel.architecture, kernel.architecture != gpu);
      check(cudaLibraryLoadData(&library.handle, library.image.data(), nullptr, nullptr, 0, nullptr,
                                nullptr, 0),
            "load a generated kernel");
    }
    check(cudaLibraryGetKernel(&kernel.handle, library.handle, name), "find a generated kernel");
  }
  // A library is loaded into a context lazily, and this is the call that is documented to do it.
  static const auto getFunction =
      findDriverFunction<PFN_cuKernelGetFunction_v12000>("cuKernelGetFunction");
  CUfunction function = nullptr;
  if (const CUresult status = getFunction(&function, kernel.handle); status != CUDA_SUCCESS)
    throw Error(ErrorKind::Device, "CUDA could not load a generated kernel: driver error ", status);
  cudaFuncAttributes attributes{};
  check(cudaFuncGetAttributes(&attributes, static_cast<const void *>(kernel.handle)),
        "load a generated kernel");
  return kernel;
}

} // namespace tpo::runtime::cuda
