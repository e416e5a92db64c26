#include "transport/Nccl.h"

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
  NcclCommunicator(Library::Handle handle, bool isOwned) : handle(handle), isOwned(isOwned) {}
  NcclCommunicator(const NcclCommunicator &) = delete;
  NcclCommunicator &operator=(const NcclCommunicator &) = delete;

  ~NcclCommunicator() override {
    if (isOwned && !isAborted)
      nccl.destroy(handle);
  }

  [[nodiscard]] std::string describe() const override {
    return concat(nccl.name(), isOwned ? ", on its own" : ", on the engine's", " communicator");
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
    // A thread that keeps the lock is stuck inside NCCL, and only the abort will free it.
    const std::unique_lock lock(mutex, std::chrono::seconds(1));
    if (isOwned)
      nccl.abort(handle);
    else
      nccl.revoke(handle, 0);
  }

private:
  const Library &nccl = Library::get();
  const Library::Handle handle;
  const bool isOwned;
  std::timed_mutex mutex;
  std::atomic<bool> isAborted = false;
};

std::unique_ptr<Communicator> borrow(Library::Handle handle, const Meeting &meeting) {
  const Library &nccl = Library::get();
  if (!nccl.revoke)
    throw Error(ErrorKind::Unsupported, nccl.name(),
                " cannot revoke the engine's communicator after a failure; leave nccl_communicator "
                "null, or install a release that has ncclCommRevoke, such as 2.28.9");
  int rank = 0;
  int size = 0;
  nccl.check(nccl.userRank(handle, &rank), "query the engine's communicator");
  nccl.check(nccl.count(handle, &size), "query the engine's communicator");
  if (rank != meeting.rank || size != meeting.size)
    throw Error(ErrorKind::InvalidArgument, "nccl_communicator is rank ", rank, " of ", size,
                ", but the options say rank ", meeting.rank, " of ", meeting.size,
                "; pass the communicator of this very group");
  return std::make_unique<NcclCommunicator>(handle, false);
}

} // namespace

std::unique_ptr<Communicator> connectNccl(const Meeting &meeting, Device &device, void *engines) {
  std::unique_ptr<Communicator> communicator;
  if (engines) {
    meeting.together([&] { communicator = borrow(engines, meeting); });
    return communicator;
  }

  Library::UniqueId id{};
  meeting.together([&] {
    const Library &nccl = Library::get();
    if (meeting.rank == 0)
      nccl.check(nccl.getUniqueId(&id), "start");
  });
  id = meeting.allGather(id).front();
  meeting.together([&] {
    const Library &nccl = Library::get();
    const CallScope makesDeviceCurrent(device);
    Library::Handle handle = nullptr;
    nccl.check(nccl.initRank(&handle, meeting.size, id, meeting.rank), "make a communicator");
    communicator = std::make_unique<NcclCommunicator>(handle, true);
  });
  return communicator;
}

} // namespace tpo::runtime
