// The half of `PeerTransport` that maps every rank's arena and control block into every other rank.
#include "device/SharedPages.h"
#include "transport/peer/Loans.h"
#include "transport/peer/PeerTransport.h"

namespace tpo::runtime {
namespace {

/// How long a rank that leaves waits for its peers to unmap its arena.
constexpr std::chrono::seconds unmapPatience(1);

/// One rank's memory. Its peers share ownership, so it can leave while they still signal.
struct Member {
  Memory arena;
  std::shared_ptr<ControlBlock> controlBlock;
  /// The control block's, for a rank of another process.
  std::shared_ptr<SharedPages> foreignPages;
};

struct Offer {
  /// For ranks of the same process.
  const Member *member = nullptr;
  MemoryHandle arena{};
  MemoryHandle controlBlock{};
  /// The arena's, if it lies on a GPU. Host memory may be freed in any order.
  std::optional<MemoryHandle> lease;
  plan::DirectSupport support = plan::DirectSupport::None;
};

/// The foreign ones go first, or two processes would each wait for the other to unmap.
struct HeldArenas {
  std::vector<Memory> local;
  std::vector<Memory> foreign;
};

class MappedRoster final : public Roster {
public:
  MappedRoster(int rank, std::vector<std::shared_ptr<ControlBlock>> controlBlocks,
               std::vector<std::shared_ptr<SharedPages>> foreignPages)
      : Roster(rank, std::move(controlBlocks)), foreignPages(std::move(foreignPages)) {}

  void publish() noexcept override {
    const bool hasFailed = own().notice.state == Notice::State::Failed;
    for (int peer = 0; peer < size(); ++peer) {
      if (hasFailed)
        controlBlockOf(peer).isBroken = 1;
      controlBlockOf(peer).bell.ring();
    }
  }

  [[nodiscard]] bool hasVanished(int peer) const override {
    return foreignPages[peer] && foreignPages[peer]->isOrphaned();
  }

private:
  std::vector<std::shared_ptr<SharedPages>> foreignPages;
};

Member createForThreads(Device &device, int64_t arenaBytes) {
  return {device.allocate(arenaBytes), pinControlBlock(device, std::make_shared<ControlBlock>())};
}

Member createForProcesses(Device &device, int64_t arenaBytes, Offer &offer) {
  freeReturnedLoans();
  SharedMemory arena = device.allocateShared(arenaBytes);
  if (device.isAsynchronous()) {
    const Loan loan = lend(arena.memory, unmapPatience);
    arena.memory = loan.memory;
    offer.lease = loan.lease;
  }
  const auto pages = SharedPages::create(sizeof(ControlBlock));
  offer.arena = arena.handle;
  offer.controlBlock = pages->handle();
  return {arena.memory, pinControlBlock(device, {pages, new (pages->data()) ControlBlock})};
}

Member mapForeign(Device &device, const Offer &offer) {
  const auto pages = SharedPages::open(offer.controlBlock);
  const Memory arena = device.mapShared(offer.arena);
  return {offer.lease ? borrow(arena, *offer.lease) : arena,
          pinControlBlock(device, {pages, reinterpret_cast<ControlBlock *>(pages->data())}), pages};
}

} // namespace

std::unique_ptr<Transport> PeerTransport::connect(const Bootstrap &bootstrap,
                                                  std::span<const Place> places,
                                                  const std::shared_ptr<Device> &device,
                                                  int64_t arenaBytes) {
  const auto ranksInProcessOf = [&](const Place &place) {
    return std::ranges::count(places, place.process, &Place::process);
  };
  for (int peer = 0; peer < bootstrap.size; ++peer)
    if (places[peer].host != places.front().host)
      throw Error(ErrorKind::Unsupported, "rank ", peer, " is on another host than rank 0");
  const Place &here = places[bootstrap.rank];

  Member self;
  Offer offer{&self};
  bootstrap.together([&] {
    int64_t bytes = ReadyFlagCopier::bytesWithFlags(arenaBytes);
    if (DirectArea::isNeeded(*device, bootstrap.size))
      bytes = DirectArea(bytes, bootstrap.size).endBytes();
    offer.support = device->directSupport();
    self = ranksInProcessOf(here) == bootstrap.size ? createForThreads(*device, bytes)
                                                    : createForProcesses(*device, bytes, offer);
  });
  const std::vector<Offer> offers = bootstrap.allGather(offer);

  // This also keeps `self` in place until every peer has taken its share of it.
  std::unique_ptr<Transport> transport;
  bootstrap.together([&] {
    const auto held = std::make_shared<HeldArenas>();
    std::vector<Memory> arenas;
    std::vector<std::shared_ptr<ControlBlock>> controlBlocks;
    std::vector<std::shared_ptr<SharedPages>> foreignPages;
    for (int peer = 0; peer < bootstrap.size; ++peer) {
      const bool isLocal = places[peer].process == here.process;
      if (isLocal)
        device->connect(places[peer].device);
      const Member member = isLocal ? *offers[peer].member : mapForeign(*device, offers[peer]);
      (isLocal ? held->local : held->foreign).push_back(member.arena);
      arenas.emplace_back(held, member.arena.get());
      controlBlocks.push_back(member.controlBlock);
      foreignPages.push_back(member.foreignPages);
    }
    transport = std::make_unique<PeerTransport>(
        device,
        std::make_shared<MappedRoster>(bootstrap.rank, std::move(controlBlocks),
                                       std::move(foreignPages)),
        std::move(arenas), arenaBytes,
        std::ranges::any_of(places, [&](const Place &each) { return ranksInProcessOf(each) > 1; }),
        std::ranges::min(offers, {}, &Offer::support).support);
  });
  return transport;
}

} // namespace tpo::runtime
