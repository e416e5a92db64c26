#include "transport/nccl/Attachment.h"

#include "support/Error.h"

#include <future>
#include <thread>

namespace tpo::runtime {

using namespace std::chrono_literals;

/// Work on another thread, which may never end.
class Attachment::Errand {
public:
  explicit Errand(std::function<void()> work) {
    std::packaged_task<void()> task(std::move(work));
    done = task.get_future();
    thread = std::thread(std::move(task));
  }
  Errand(const Errand &) = delete;
  Errand &operator=(const Errand &) = delete;
  ~Errand() {
    if (thread.joinable())
      finish();
  }

  /// Returns false, and leaves it running, if it takes longer than NCCL does to free a communicator
  /// that nothing holds up.
  bool finish() {
    const bool hasEnded = done.wait_for(3s) == std::future_status::ready;
    hasEnded ? thread.join() : thread.detach();
    return hasEnded;
  }

private:
  std::future<void> done;
  std::thread thread;
};

struct Attachment::Handles {
  /// Null if `launcher` is borrowed.
  NcclLibrary::Handle root = nullptr;
  NcclLibrary::Handle launcher = nullptr;
  std::function<void()> stopBorrowed;
  /// NCCL lets one thread at a time launch.
  std::timed_mutex inUse;
};

Attachment::Attachment(const NcclLibrary &nccl, const NcclLibrary::UniqueId &id, int rank, int size,
                       Clock::time_point end)
    : Attachment(nccl, nullptr, {}) {
  try {
    join(id, rank, size, end);
  } catch (const Error &) {
    abort();
    throw;
  }
}

Attachment::Attachment(const NcclLibrary &nccl, NcclLibrary::Handle borrowed,
                       std::function<void()> stop)
    : nccl(nccl), handles(std::make_shared<Handles>()) {
  handles->launcher = borrowed;
  handles->stopBorrowed = std::move(stop);
}

void Attachment::join(const NcclLibrary::UniqueId &id, int rank, int size, Clock::time_point end) {
  const auto finish = [&](NcclLibrary::Result result) {
    if (result == 0 || result == NcclLibrary::inProgress)
      result = outcomeOf(handles->root, end);
    if (result == NcclLibrary::inProgress)
      throw Error(ErrorKind::Timeout, "NCCL did not make its communicator in time; run with ",
                  "NCCL_DEBUG=INFO, and check NCCL_SOCKET_IFNAME");
    nccl.check(result, "make a communicator");
  };
  NcclLibrary::Config ofRoot{.isBlocking = 0, .sharesWithSplits = 1};
  finish(nccl.initRank(&handles->root, size, id, rank, &ofRoot));
  NcclLibrary::Config ofLauncher{.isBlocking = 1};
  finish(nccl.split(handles->root, /*color=*/0, rank, &handles->launcher, &ofLauncher));
  // Some releases report the root ready before a thread of theirs has stored the split.
  while (std::atomic_ref(handles->launcher).load() == nullptr) {
    std::this_thread::sleep_for(100us);
    finish(Clock::now() < end ? 0 : NcclLibrary::systemError);
  }
}

Attachment::~Attachment() {
  if (hasAborted || handles->root == nullptr)
    return;
  // To destroy sends what NCCL's threads still hold for the peers. It may also wait for those
  // peers, who need not be leaving yet.
  const bool isOrderly = Errand(std::bind_front(nccl.destroy, handles->launcher)).finish();
  Errand(std::bind_front(isOrderly ? nccl.destroy : nccl.abort, handles->root)).finish();
}

NcclLibrary::Result Attachment::stateOf(NcclLibrary::Handle handle) {
  const std::scoped_lock lock(stateMutex);
  NcclLibrary::Result state = NcclLibrary::inProgress;
  if (hasAborted)
    return state;
  const NcclLibrary::Result failure = nccl.getAsyncError(handle, &state);
  return failure != 0 ? failure : state;
}

NcclLibrary::Result Attachment::outcomeOf(NcclLibrary::Handle handle, Clock::time_point end) {
  // To enqueue takes microseconds, and to connect may take seconds.
  for (const Clock::time_point spinEnd = Clock::now() + 2ms;;) {
    const NcclLibrary::Result state = stateOf(handle);
    const Clock::time_point now = Clock::now();
    if (state != NcclLibrary::inProgress || hasAborted || now >= end)
      return state;
    if (now < spinEnd)
      std::this_thread::yield();
    else
      std::this_thread::sleep_for(100us);
  }
}

// Until the call is out of progress its kernel is not on the stream, so nothing may follow it.
void Attachment::launchBy(const char *action,
                          const std::function<void(NcclLibrary::Handle)> &enqueue) {
  const std::scoped_lock lock(handles->inUse);
  if (!hasAborted) {
    nccl.check(nccl.groupStart(), action);
    // An error inside a group is kept for its end.
    enqueue(handles->launcher);
    NcclLibrary::Result result = nccl.groupEnd();
    isBlocking = result != NcclLibrary::inProgress;
    if (!isBlocking)
      result = outcomeOf(handles->launcher);
    if (!hasAborted)
      return nccl.check(result, action);
  }
  throw Error(ErrorKind::Device, "the NCCL communicator has been aborted");
}

std::optional<std::string> Attachment::findError() {
  // A thread that is in a non-blocking communicator is asking too. One in a blocking communicator
  // may be held up by a full queue of CUDA's, and then the question only reads a word.
  const std::unique_lock lock(handles->inUse, std::try_to_lock);
  if (!lock && !isBlocking)
    return std::nullopt;
  const NcclLibrary::Result state = stateOf(handles->launcher);
  if (state == 0 || state == NcclLibrary::inProgress)
    return std::nullopt;
  return nccl.describe(state);
}

void Attachment::abort() {
  const std::scoped_lock lock(stateMutex);
  if (hasAborted.exchange(true))
    return;
  aborting = std::make_unique<Errand>([abort = nccl.abort, handles = handles] {
    if (handles->root != nullptr)
      abort(handles->root);
    // A thread that keeps the lock is in a communicator that only its own abort will end.
    if (handles->inUse.try_lock_for(1s))
      handles->inUse.unlock();
    if (handles->stopBorrowed)
      handles->stopBorrowed();
    else if (handles->launcher != nullptr)
      abort(handles->launcher);
  });
}

} // namespace tpo::runtime
