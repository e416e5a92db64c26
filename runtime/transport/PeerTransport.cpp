#include "transport/PeerTransport.h"

#include "plan/Error.h"
#include "transport/Endpoint.h"

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <random>
#include <unistd.h>
#include <utility>

namespace tpo::runtime {
namespace {

using std::chrono::milliseconds;

/// What a rank shows its peers. They share ownership, so a rank can leave while others still send.
struct Member {
  Member(std::shared_ptr<Device> owner, int ranks, int64_t arenaBytes)
      : device(std::move(owner)), endpoint(*device, ranks, arenaBytes),
        enqueued(Endpoint::slotCount(ranks), initialCount), hasLeft(ranks) {}

  const std::shared_ptr<Device> device;
  const Endpoint endpoint;

  std::mutex mutex;
  std::condition_variable changed;
  /// For each of the endpoint's counters, the latest value whose write has been enqueued.
  std::vector<uint32_t> enqueued;
  std::vector<bool> hasLeft;
};

using Members = std::vector<std::shared_ptr<Member>>;

/// A wait goes to the device only once the peer has enqueued the signal that ends it. All ranks'
/// work is thus enqueued in one dependency order, which no sharing of hardware queues and no lazy
/// kernel load can deadlock, and a missing peer shows on the host, where there is a deadline.
class PeerTransport final : public Transport {
public:
  PeerTransport(int rank, Members group, milliseconds deadline)
      : rank(rank), members(std::move(group)), self(*members[rank]), deadline(deadline) {
    copies.reserve(members.size());
    counters.reserve(members.size());
    for (int peer = 0; std::cmp_less(peer, members.size()); ++peer)
      if (peer != rank)
        barrierCounts.push_back({peer, collectiveChannel, initialCount});
  }

  ~PeerTransport() override { abandon(); }

  [[nodiscard]] std::span<std::byte> sharedArena() const override { return self.endpoint.arena(); }

  void send(int lane, std::span<const Message> messages) override {
    copies.clear();
    for (const Message &message : messages)
      if (message.bytes > 0)
        copies.push_back({members[message.receiver]->endpoint.arena().data() + message.offsetBytes,
                          message.source, message.bytes});
    self.device->copy(lane, copies);
  }

  void signal(int lane, std::span<const SignalCount> counts) override {
    counters.clear();
    for (const SignalCount &count : counts)
      counters.push_back({members[count.peer]->endpoint.counter(rank, count.channel), count.value});
    self.device->writeCounters(lane, counters);

    for (const SignalCount &count : counts) {
      Member &peer = *members[count.peer];
      const std::scoped_lock lock(peer.mutex);
      peer.enqueued[Endpoint::slotOf(rank, count.channel)] = count.value;
      peer.changed.notify_one();
    }
  }

  void wait(int lane, std::span<const SignalCount> counts) override {
    counters.clear();
    for (const SignalCount &count : counts) {
      awaitEnqueued(count);
      counters.push_back({self.endpoint.counter(count.peer, count.channel), count.value});
    }
    self.device->awaitCounters(lane, counters);
  }

  void collective(plan::CollectiveKind /*kind*/, int64_t /*wholeBytes*/,
                  std::span<const Message> messages) override {
    barrier();
    send(plan::computeLane, messages);
    barrier();
  }

  void abandon() noexcept override {
    for (const auto &member : members) {
      const std::scoped_lock lock(member->mutex);
      member->hasLeft[rank] = true;
      member->changed.notify_one();
    }
  }

private:
  void awaitEnqueued(const SignalCount &count) {
    const auto isEnqueued = [&] {
      const uint32_t latest = self.enqueued[Endpoint::slotOf(count.peer, count.channel)];
      return static_cast<int32_t>(latest - count.value) >= 0;
    };
    std::unique_lock lock(self.mutex);
    self.changed.wait_for(lock, deadline, [&] { return isEnqueued() || self.hasLeft[count.peer]; });
    if (isEnqueued())
      return;
    if (self.hasLeft[count.peer])
      throw PeerError(count.peer, "rank ", rank, " needs a signal from rank ", count.peer,
                      ", which has failed or left the group");
    throw PeerError(count.peer, "rank ", rank, " waited ", deadline.count(),
                    " ms for a signal from rank ", count.peer,
                    "; every rank must launch the same batches in the same order");
  }

  void barrier() {
    for (SignalCount &count : barrierCounts)
      ++count.value;
    signal(plan::computeLane, barrierCounts);
    wait(plan::computeLane, barrierCounts);
  }

  int rank;
  Members members;
  Member &self;
  milliseconds deadline;
  std::vector<SignalCount> barrierCounts;
  std::vector<ByteCopy> copies;
  std::vector<CounterValue> counters;
};

/// Tells processes apart, also where containers give two of them the same process id.
uint64_t processToken() {
  static const uint64_t random = [] {
    std::random_device source;
    return (uint64_t{source()} << 32U) | source();
  }();
  return random + static_cast<uint64_t>(getpid());
}

struct Greeting {
  uint64_t process = 0;
  int64_t rank = 0;
  int64_t device = 0;
  int64_t sharedBytes = 0;
  /// Null where set-up failed.
  const std::shared_ptr<Member> *member = nullptr;
};

template <typename Item>
std::vector<Item> allGather(const tpo_group_options_t &options, const Item &mine) {
  std::vector<Item> everyone(options.size, mine);
  if (options.size > 1 &&
      options.all_gather(options.all_gather_context, &mine, everyone.data(), sizeof(Item)) != 0)
    throw Error(ErrorKind::InvalidArgument, "the all_gather callback failed on rank ",
                options.rank);
  return everyone;
}

Members membersOf(const std::vector<Greeting> &greetings) {
  Members members;
  const Greeting &first = greetings.front();
  for (const Greeting &greeting : greetings) {
    const size_t rank = members.size();
    if (greeting.process != processToken())
      throw Error(ErrorKind::Unsupported, "rank ", rank,
                  " is in another process; ranks must be threads of one process");
    if (std::cmp_not_equal(greeting.rank, rank) || greeting.device != first.device ||
        greeting.sharedBytes != first.sharedBytes)
      throw Error(ErrorKind::InvalidArgument, "the options of rank ", rank,
                  " do not fit the group: ranks must count from 0, and agree on device and "
                  "shared_bytes");
    if (!greeting.member)
      throw Error(ErrorKind::Device, "rank ", rank, " could not set up its device");
    members.push_back(*greeting.member);
  }
  return members;
}

} // namespace

std::unique_ptr<Transport>
connectPeers(const tpo_group_options_t &options,
             const std::function<std::shared_ptr<Device>()> &createDevice) {
  std::exception_ptr failure;
  const auto attempt = [&](const auto &action) {
    try {
      if (!failure)
        action();
    } catch (...) {
      failure = std::current_exception();
    }
  };

  std::shared_ptr<Member> self;
  attempt(
      [&] { self = std::make_shared<Member>(createDevice(), options.size, options.shared_bytes); });
  const auto greetings = allGather(options, Greeting{processToken(), options.rank, options.device,
                                                     options.shared_bytes, self ? &self : nullptr});
  Members members;
  attempt([&] {
    members = membersOf(greetings);
    for (const auto &member : members)
      self->device->connect(*member->device);
  });

  // This also keeps `self` in place until every peer has taken its share of it.
  const auto failed = allGather<int32_t>(options, failure ? 1 : 0);
  if (failure)
    std::rethrow_exception(failure);
  if (const auto found = std::ranges::find(failed, 1); found != failed.end())
    throw Error(ErrorKind::Device, "rank ", found - failed.begin(), " could not reach its peers");

  // A year is long enough, and keeps the clock's arithmetic from overflowing.
  const milliseconds deadline =
      options.deadline_ms == 0
          ? std::chrono::minutes(10)
          : std::min<milliseconds>(milliseconds(options.deadline_ms), std::chrono::years(1));
  return std::make_unique<PeerTransport>(options.rank, std::move(members), deadline);
}

} // namespace tpo::runtime
