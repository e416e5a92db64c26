#include "transport/nccl/NcclLibrary.h"

#include "support/Error.h"

#include <dlfcn.h>

namespace tpo::runtime {
namespace {

NcclLibrary loadNccl() {
  /// The first release whose failed communicators can be aborted from another thread.
  constexpr int oldestVersion = 21800;

  void *module = RTLD_DEFAULT;
  if (!dlsym(module, "ncclGetVersion")) {
    // A copy that is loaded under this name, as PyTorch's is, comes before any on disk.
    module = dlopen("libnccl.so.2", RTLD_NOW | RTLD_LOCAL);
    if (!module)
      throw Error(ErrorKind::Unsupported, "NCCL could not be loaded (", dlerror(),
                  "); install it, or add its folder to LD_LIBRARY_PATH");
  }
  const auto load = [&]<typename Function>(Function *&function, const char *symbol) {
    function = reinterpret_cast<Function *>(dlsym(module, symbol));
    if (!function)
      throw Error(ErrorKind::Unsupported, "the NCCL library has no ", symbol,
                  "; install NCCL 2.18 or later");
  };

  NcclLibrary nccl;
  NcclLibrary::Result (*getVersion)(int *) = nullptr;
  load(getVersion, "ncclGetVersion");
  getVersion(&nccl.version);
  if (nccl.version < oldestVersion)
    throw Error(ErrorKind::Unsupported, nccl.name(), " is too old; install 2.18 or later");
  load(nccl.getErrorString, "ncclGetErrorString");
  load(nccl.getLastError, "ncclGetLastError");
  load(nccl.getAsyncError, "ncclCommGetAsyncError");
  load(nccl.getUniqueId, "ncclGetUniqueId");
  load(nccl.initRank, "ncclCommInitRankConfig");
  load(nccl.split, "ncclCommSplit");
  load(nccl.count, "ncclCommCount");
  load(nccl.userRank, "ncclCommUserRank");
  load(nccl.groupStart, "ncclGroupStart");
  load(nccl.groupEnd, "ncclGroupEnd");
  load(nccl.send, "ncclSend");
  load(nccl.receive, "ncclRecv");
  load(nccl.allGather, "ncclAllGather");
  load(nccl.broadcast, "ncclBroadcast");
  load(nccl.reduceScatter, "ncclReduceScatter");
  load(nccl.reduce, "ncclReduce");
  load(nccl.allReduce, "ncclAllReduce");
  load(nccl.abort, "ncclCommAbort");
  load(nccl.destroy, "ncclCommDestroy");
  nccl.revoke = reinterpret_cast<decltype(nccl.revoke)>(dlsym(module, "ncclCommRevoke"));
  return nccl;
}

} // namespace

const NcclLibrary &NcclLibrary::get() {
  static const NcclLibrary library = loadNccl();
  return library;
}

std::string NcclLibrary::name() const {
  return concat("NCCL ", version / 10000, ".", version / 100 % 100, ".", version % 100);
}

std::string NcclLibrary::describe(Result result) const {
  const std::string_view detail = getLastError(nullptr);
  return concat(getErrorString(result), detail.empty() ? "" : ": ", detail);
}

void NcclLibrary::check(Result result, const char *action) const {
  if (result != 0)
    throw Error(ErrorKind::Device, "NCCL could not ", action, ": ", describe(result));
}

} // namespace tpo::runtime
