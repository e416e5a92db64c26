#include "transport/nccl/Communicator.h"

#include <thread>

namespace tpo::runtime {
namespace {

using namespace std::chrono_literals;

int ncclTypeOf(plan::DType element) {
  switch (element) {
  case plan::DType::BF16:
    return NcclLibrary::bfloat16;
  case plan::DType::F16:
    return NcclLibrary::float16;
  case plan::DType::F32:
    return NcclLibrary::float32;
  case plan::DType::I32:
    break;
  }
  return NcclLibrary::int32;
}

/// NCCL's all-gather and reduce-scatter take only equal pieces that lie back to back.
bool areRegular(std::span<const std::span<std::byte>> pieces) {
  return std::ranges::adjacent_find(pieces, [](const auto &piece, const auto &next) {
           return next.size() != piece.size() || next.data() != piece.data() + piece.size();
         }) == pieces.end();
}

/// Null if a failure would leave its kernels running for ever.
std::shared_ptr<Communicator> borrowCommunicator(const NcclLibrary &nccl,
                                                 const tpo_group_options_t &options) {
  NcclLibrary::Handle handle = options.nccl_communicator;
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
  return std::make_shared<Communicator>(nccl, handle, rank, "the engine's communicator",
                                        std::move(stop));
}

} // namespace

std::shared_ptr<Communicator> Communicator::connect(const NcclLibrary &(*findLibrary)(),
                                                    const Bootstrap &bootstrap, Device &device,
                                                    const tpo_group_options_t &options) {
  std::shared_ptr<Communicator> communicator;
  const char *origin = "its own communicator";
  if (options.nccl_communicator) {
    bootstrap.together([&] { communicator = borrowCommunicator(findLibrary(), options); });
    if (std::ranges::min(bootstrap.allGather(communicator ? 1 : 0)) == 1)
      return communicator;
    origin = "its own communicator (this release cannot revoke the engine's after a failure; set "
             "abort_communicator to use that one)";
  }

  NcclLibrary::UniqueId id{};
  bootstrap.together([&] {
    const NcclLibrary &nccl = findLibrary();
    if (bootstrap.rank == 0)
      nccl.check(nccl.getUniqueId(&id), "start");
  });
  id = bootstrap.allGather(id).front();
  bootstrap.together([&] {
    const NcclLibrary &nccl = findLibrary();
    const CallScope makesDeviceCurrent(device);
    NcclLibrary::Handle handle = nullptr;
    NcclLibrary::Config config{.isBlocking = 0};
    NcclLibrary::Result result =
        nccl.initRank(&handle, bootstrap.size, id, bootstrap.rank, &config);
    if (handle) {
      communicator = std::make_shared<Communicator>(nccl, handle, bootstrap.rank, origin);
      // A rank whose own start has failed never joins, and waits in `together` for the others.
      const auto patience = std::min<Clock::duration>(deadlineOf(options), 2min) + 30s;
      result = communicator->outcomeOf(result, Clock::now() + patience);
      if (result != 0)
        communicator->abort();
    }
    if (result == NcclLibrary::inProgress)
      throw Error(ErrorKind::Timeout, "NCCL did not make its communicator in time; run with ",
                  "NCCL_DEBUG=INFO, and check NCCL_SOCKET_IFNAME");
    nccl.check(result, "make a communicator");
  });
  return communicator;
}

Communicator::Communicator(const NcclLibrary &nccl, NcclLibrary::Handle handle, int rank,
                           const char *origin, std::function<void()> stopBorrowed)
    : nccl(nccl), handle(handle), rank(rank), origin(origin),
      stopBorrowed(std::move(stopBorrowed)) {}

// Finalizing sends what NCCL's threads still hold for the peers. It may also wait for those peers,
// who need not be leaving yet.
Communicator::~Communicator() {
  if (stopBorrowed || isAborted)
    return;
  if (outcomeOf(nccl.finalize(handle), Clock::now() + 2s) == 0)
    nccl.destroy(handle);
  else
    nccl.abort(handle);
}

std::string Communicator::describe() const { return concat(nccl.name(), ", on ", origin); }

NcclLibrary::Result Communicator::outcomeOf(NcclLibrary::Result result, Clock::time_point end) {
  // To enqueue takes microseconds, and to connect may take seconds.
  const Clock::time_point spinEnd = Clock::now() + 2ms;
  while (result == NcclLibrary::inProgress && !isAborted) {
    if (const NcclLibrary::Result failure = nccl.getAsyncError(handle, &result))
      return failure;
    const Clock::time_point now = Clock::now();
    if (result != NcclLibrary::inProgress || now >= end)
      break;
    if (now < spinEnd)
      std::this_thread::yield();
    else
      std::this_thread::sleep_for(100us);
  }
  return result;
}

// Until the call is out of progress its kernel is not on the stream, so nothing may follow it.
void Communicator::inGroup(const char *action, const auto &enqueue) {
  const std::scoped_lock lock(mutex);
  if (!isAborted) {
    nccl.check(nccl.groupStart(), action);
    // An error inside a group is kept for its end.
    enqueue();
    if (const NcclLibrary::Result result = outcomeOf(nccl.groupEnd());
        result != NcclLibrary::inProgress)
      return nccl.check(result, action);
  }
  throw Error(ErrorKind::Device, "the NCCL communicator has been aborted");
}

void Communicator::exchange(std::span<const Exchange> exchanges, void *stream) {
  inGroup("send and receive rows", [&] {
    for (const auto &[receiver, outgoing, sender, incoming] : exchanges) {
      if (!outgoing.empty())
        nccl.send(outgoing.data(), outgoing.size(), NcclLibrary::int8, receiver, handle, stream);
      if (!incoming.empty())
        nccl.receive(incoming.data(), incoming.size(), NcclLibrary::int8, sender, handle, stream);
    }
  });
}

void Communicator::run(const CollectiveCall &call, void *stream) {
  switch (call.kind) {
  case plan::CollectiveKind::AllGather:
    return inGroup("run an all-gather", [&] { gather(call, stream); });
  case plan::CollectiveKind::ReduceScatter:
    return inGroup("run a reduce-scatter", [&] { scatter(call, stream); });
  case plan::CollectiveKind::AllReduce:
    return inGroup("run an all-reduce", [&] {
      const std::span<std::byte> rows = call.pieces.front();
      nccl.allReduce(rows.data(), call.sum, rows.size() / byteSize(call.element),
                     ncclTypeOf(call.element), NcclLibrary::sum, handle, stream);
    });
  }
}

// A broadcast or a reduce for each piece follows the same ring, and so crosses between nodes no
// more often than the regular form does.
void Communicator::gather(const CollectiveCall &call, void *stream) {
  const auto pieces = call.pieces;
  if (areRegular(pieces)) {
    nccl.allGather(pieces[rank].data(), pieces.front().data(), pieces[rank].size(),
                   NcclLibrary::int8, handle, stream);
    return;
  }
  for (int owner = 0; owner < std::ssize(pieces); ++owner)
    if (const std::span<std::byte> rows = pieces[owner]; !rows.empty())
      nccl.broadcast(rows.data(), rows.data(), rows.size(), NcclLibrary::int8, owner, handle,
                     stream);
}

void Communicator::scatter(const CollectiveCall &call, void *stream) {
  const auto pieces = call.pieces;
  const int type = ncclTypeOf(call.element);
  const int64_t elementBytes = byteSize(call.element);
  if (areRegular(pieces)) {
    nccl.reduceScatter(pieces.front().data(), call.sum, pieces[rank].size() / elementBytes, type,
                       NcclLibrary::sum, handle, stream);
    return;
  }
  for (int owner = 0; owner < std::ssize(pieces); ++owner)
    if (const std::span<std::byte> rows = pieces[owner]; !rows.empty())
      nccl.reduce(rows.data(), call.sum, rows.size() / elementBytes, type, NcclLibrary::sum, owner,
                  handle, stream);
}

std::optional<std::string> Communicator::findError() {
  // A thread that holds the lock is asking too.
  const std::unique_lock lock(mutex, std::try_to_lock);
  if (!lock || isAborted)
    return std::nullopt;
  NcclLibrary::Result result = 0;
  if (const NcclLibrary::Result failure = nccl.getAsyncError(handle, &result))
    result = failure;
  if (result == 0 || result == NcclLibrary::inProgress)
    return std::nullopt;
  return nccl.describe(result);
}

void Communicator::abort() {
  if (isAborted.exchange(true))
    return;
  // A thread that keeps the lock is stuck inside a blocking communicator of the engine's, and only
  // the abort will free it. The abort itself waits for graphs to be destroyed, so it must not hold
  // the lock.
  if (mutex.try_lock_for(1s))
    mutex.unlock();
  if (stopBorrowed)
    stopBorrowed();
  else
    nccl.abort(handle);
}

} // namespace tpo::runtime
