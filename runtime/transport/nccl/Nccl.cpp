#include "transport/nccl/Nccl.h"

#include <atomic>
#include <dlfcn.h>
#include <mutex>

namespace tpo::runtime {
namespace {

/// The part of NCCL 2's interface that is used. It is found at run time, so that only those who
/// need NCCL need to have it, and so that a process never holds two copies.
struct Library {
  using Result = int;
  using Handle = void *;
  using UniqueId = std::array<char, 128>;
  static constexpr int int8 = 0;
  static constexpr Result inProgress = 7;
  /// The first release whose failed communicators can be aborted from another thread.
  static constexpr int oldestVersion = 21800;

  static const Library &get() {
    static const Library library;
    return library;
  }

  Library() {
    if (!dlsym(RTLD_DEFAULT, "ncclGetVersion")) {
      // A copy that is loaded under this name, as PyTorch's is, comes before any on disk.
      module = dlopen("libnccl.so.2", RTLD_NOW | RTLD_LOCAL);
      if (!module)
        throw Error(ErrorKind::Unsupported, "NCCL could not be loaded (", dlerror(),
                    "); install it, or add its folder to LD_LIBRARY_PATH");
    }
    find<Result(int *)>("ncclGetVersion")(&version);
    if (version < oldestVersion)
      throw Error(ErrorKind::Unsupported, name(), " is too old; install 2.18 or later");
    load(getErrorString, "ncclGetErrorString");
    load(getLastError, "ncclGetLastError");
    load(getAsyncError, "ncclCommGetAsyncError");
    load(getUniqueId, "ncclGetUniqueId");
    load(initRank, "ncclCommInitRank");
    load(count, "ncclCommCount");
    load(userRank, "ncclCommUserRank");
    load(groupStart, "ncclGroupStart");
    load(groupEnd, "ncclGroupEnd");
    load(send, "ncclSend");
    load(receive, "ncclRecv");
    load(abort, "ncclCommAbort");
    load(destroy, "ncclCommDestroy");
    revoke = reinterpret_cast<decltype(revoke)>(dlsym(module, "ncclCommRevoke"));
  }

  template <typename Function>
  Function *find(const char *symbol) const {
    void *function = dlsym(module, symbol);
    if (!function)
      throw Error(ErrorKind::Unsupported, "the NCCL library has no ", symbol,
                  "; install NCCL 2.18 or later");
    return reinterpret_cast<Function *>(function);
  }

  template <typename Function>
  void load(Function *&function, const char *symbol) const {
    function = find<Function>(symbol);
  }

  [[nodiscard]] std::string name() const {
    return concat("NCCL ", version / 10000, ".", version / 100 % 100, ".", version % 100);
  }

  void check(Result result, const char *action) const {
    if (result != 0)
      throw Error(ErrorKind::Device, "NCCL could not ", action, ": ", getErrorString(result), " ",
                  getLastError(nullptr));
  }

  void *module = RTLD_DEFAULT;
  int version = 0;
  const char *(*getErrorString)(Result) = nullptr;
  const char *(*getLastError)(Handle) = nullptr;
  Result (*getAsyncError)(Handle, Result *) = nullptr;
  Result (*getUniqueId)(UniqueId *) = nullptr;
  Result (*initRank)(Handle *, int size, UniqueId, int rank) = nullptr;
  Result (*count)(Handle, int *) = nullptr;
  Result (*userRank)(Handle, int *) = nullptr;
  Result (*groupStart)() = nullptr;
  Result (*groupEnd)() = nullptr;
  Result (*send)(const void *, size_t, int type, int peer, Handle, void *stream) = nullptr;
  Result (*receive)(void *, size_t, int type, int peer, Handle, void *stream) = nullptr;
  Result (*abort)(Handle) = nullptr;
  Result (*destroy)(Handle) = nullptr;
  /// Null in older releases.
  Result (*revoke)(Handle, int flags) = nullptr;
};

class NcclCommunicator final : public Communicator {
public:
  /// It owns `handle`, unless `stopBorrowed` is set.
  NcclCommunicator(Library::Handle handle, const char *origin,
                   std::function<void()> stopBorrowed = {})
      : handle(handle), origin(origin), stopBorrowed(std::move(stopBorrowed)) {}
  NcclCommunicator(const NcclCommunicator &) = delete;
  NcclCommunicator &operator=(const NcclCommunicator &) = delete;

  ~NcclCommunicator() override {
    if (!stopBorrowed && !isAborted)
      nccl.destroy(handle);
  }

  [[nodiscard]] std::string describe() const override {
    return concat(nccl.name(), ", on ", origin);
  }

  void exchange(std::span<const Exchange> exchanges, void *stream) override {
    const std::scoped_lock lock(mutex);
    if (isAborted)
      throw Error(ErrorKind::Device, "the NCCL communicator has been aborted");
    nccl.check(nccl.groupStart(), "start a group");
    // An error inside a group is kept for its end.
    for (const auto &[receiver, outgoing, sender, incoming] : exchanges) {
      if (!outgoing.empty())
        nccl.send(outgoing.data(), outgoing.size(), Library::int8, receiver, handle, stream);
      if (!incoming.empty())
        nccl.receive(incoming.data(), incoming.size(), Library::int8, sender, handle, stream);
    }
    // The engine's communicator may be of the kind that enqueues on a thread of its own.
    Library::Result result = nccl.groupEnd();
    while (result == Library::inProgress && !isAborted)
      nccl.check(nccl.getAsyncError(handle, &result), "query its communicator");
    nccl.check(result, "send and receive rows");
  }

  void abort() override {
    if (isAborted.exchange(true))
      return;
    // A thread that keeps the lock is stuck inside NCCL, and only the abort will free it. The abort
    // itself waits for graphs to be destroyed, so it must not hold the lock.
    if (mutex.try_lock_for(std::chrono::seconds(1)))
      mutex.unlock();
    if (stopBorrowed)
      stopBorrowed();
    else
      nccl.abort(handle);
  }

private:
  const Library &nccl = Library::get();
  Library::Handle handle;
  const char *const origin;
  const std::function<void()> stopBorrowed;
  std::timed_mutex mutex;
  std::atomic<bool> isAborted = false;
};

/// Null if a failure would leave its kernels running for ever.
std::unique_ptr<Communicator> borrowCommunicator(const tpo_group_options_t &options) {
  const Library &nccl = Library::get();
  Library::Handle handle = options.nccl_communicator;
  int rank = 0;
  int size = 0;
  nccl.check(nccl.userRank(handle, &rank), "query the engine's communicator");
  nccl.check(nccl.count(handle, &size), "query the engine's communicator");
  if (rank != options.rank || size != options.size)
    throw Error(ErrorKind::InvalidArgument, "nccl_communicator is rank ", rank, " of ", size,
                ", but the options say rank ", options.rank, " of ", options.size,
                "; pass the communicator of this very group");

  std::function<void()> stop;
  if (options.abort_communicator)
    stop = std::bind_front(options.abort_communicator, options.abort_context);
  else if (nccl.revoke)
    stop = std::bind_front(nccl.revoke, handle, 0);
  else
    return nullptr;
  return std::make_unique<NcclCommunicator>(handle, "the engine's communicator", std::move(stop));
}

} // namespace

std::unique_ptr<Communicator> connectNccl(const Bootstrap &bootstrap, Device &device,
                                          const tpo_group_options_t &options) {
  std::unique_ptr<Communicator> communicator;
  const char *origin = "its own communicator";
  if (options.nccl_communicator) {
    bootstrap.together([&] { communicator = borrowCommunicator(options); });
    if (std::ranges::min(bootstrap.allGather(communicator ? 1 : 0)) == 1)
      return communicator;
    origin = "its own communicator (this release cannot revoke the engine's after a failure; set "
             "abort_communicator to use that one)";
  }

  Library::UniqueId id{};
  bootstrap.together([&] {
    const Library &nccl = Library::get();
    if (bootstrap.rank == 0)
      nccl.check(nccl.getUniqueId(&id), "start");
  });
  id = bootstrap.allGather(id).front();
  bootstrap.together([&] {
    const Library &nccl = Library::get();
    const CallScope makesDeviceCurrent(device);
    Library::Handle handle = nullptr;
    nccl.check(nccl.initRank(&handle, bootstrap.size, id, bootstrap.rank), "make a communicator");
    communicator = std::make_unique<NcclCommunicator>(handle, origin);
  });
  return communicator;
}

} // namespace tpo::runtime
