#include "transport/nccl/Communicator.h"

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
  return std::make_shared<Communicator>(nccl,
                                        std::make_unique<Attachment>(nccl, handle, std::move(stop)),
                                        rank, "the engine's communicator");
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
    // A rank whose own start has failed never joins, and waits in `together` for the others.
    const auto end = Attachment::Clock::now() + 30s +
                     std::min<Attachment::Clock::duration>(deadlineOf(options), 2min);
    communicator = std::make_shared<Communicator>(
        nccl, std::make_unique<Attachment>(nccl, id, bootstrap.rank, bootstrap.size, end),
        bootstrap.rank, origin, device.id());
  });
  return communicator;
}

Communicator::Communicator(const NcclLibrary &nccl, std::unique_ptr<Attachment> attachment,
                           int rank, const char *origin, std::optional<DeviceId> madeOn)
    : attachment(std::move(attachment)), nccl(nccl), rank(rank), origin(origin), madeOn(madeOn) {}

std::string Communicator::describe() const { return concat(nccl.name(), ", on ", origin); }

void Communicator::exchange(std::span<const Exchange> exchanges, void *stream) {
  attachment->launch("send and receive rows", [&](NcclLibrary::Handle handle) {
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
    return attachment->launch("run an all-gather",
                              [&](NcclLibrary::Handle handle) { gather(call, handle, stream); });
  case plan::CollectiveKind::ReduceScatter:
    return attachment->launch("run a reduce-scatter",
                              [&](NcclLibrary::Handle handle) { scatter(call, handle, stream); });
  case plan::CollectiveKind::AllReduce:
    return attachment->launch("run an all-reduce", [&](NcclLibrary::Handle handle) {
      const std::span<std::byte> rows = call.pieces.front();
      nccl.allReduce(rows.data(), call.sum, rows.size() / byteSize(call.element),
                     ncclTypeOf(call.element), NcclLibrary::sum, handle, stream);
    });
  }
}

// A broadcast or a reduce for each piece follows the same ring, and so crosses between nodes no
// more often than the regular form does.
void Communicator::gather(const CollectiveCall &call, NcclLibrary::Handle handle,
                          void *stream) const {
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

void Communicator::scatter(const CollectiveCall &call, NcclLibrary::Handle handle,
                           void *stream) const {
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

} // namespace tpo::runtime
