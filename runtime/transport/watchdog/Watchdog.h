#pragma once

#include "transport/ControlBlock.h"
#include "transport/watchdog/ReadyFlagLog.h"

#include <condition_variable>
#include <functional>
#include <future>
#include <mutex>
#include <thread>

namespace tpo::runtime {

/// A step of a launch, in one word that a device can write.
struct StepMark {
  /// Joins the word while the step is NCCL's.
  static constexpr uint32_t inNccl = 1U << 31U;

  static StepMark decode(uint32_t word);
  /// Never 0, and greater for a later step.
  [[nodiscard]] uint32_t encode() const;
  [[nodiscard]] std::string describe() const;

  bool isBackward = false;
  /// Among the plan's calls.
  size_t call = 0;
  size_t step = 0;
};

/// Gives every wait for a peer a deadline, and spreads the first failure to the whole group.
///
/// The launching thread waits through it. A thread of its own watches the waits on the device,
/// which have no deadline, and ends them once the group has broken.
class Watchdog {
public:
  /// What a transport can tell of its device's work without asking the device.
  struct Observation {
    /// See `Progress::steps`.
    uint32_t steps = 0;
    /// The `StepMark` at which it needs a peer, or 0.
    uint32_t pendingMark = 0;
    /// The same for a function that it is in, and whose waits the host cannot see.
    uint32_t readyFlagMark = 0;
    /// `pendingMark` is the last step that NCCL was given, and the device may be past it.
    bool isInNccl = false;

    bool operator==(const Observation &) const = default;
  };
  /// The first two run on the watchdog's thread. The others call the device, which blocks while
  /// any thread loads code beside a waiting kernel, so they run on another thread, one at a time.
  struct Hooks {
    std::function<Observation()> observe;
    /// Lets the device run on past its waits. It is called again and again, and only once no rank
    /// can take the rows that then flow for a result.
    std::function<void()> release;
    /// Asks the device which wait holds up such a function, if any does.
    std::function<std::optional<AwaitedRows>()> findAwaitedRows;
    /// The part of `release` that needs the device, if any does.
    std::function<void()> releaseOnDevice;
  };
  /// Neither blocks.
  struct NcclHooks {
    std::function<std::optional<std::string>()> findError;
    /// As `Hooks::release`.
    std::function<void()> abort;
  };

  /// Has a deadline that suits start-up, until it is given another.
  Watchdog(std::shared_ptr<Roster> roster, Hooks hooks);
  /// Leaves the group.
  ~Watchdog();

  void setDeadline(std::chrono::milliseconds limit);
  /// At most once, before the communicator is first used.
  void watchNccl(NcclHooks communicator);
  [[nodiscard]] Roster &roster() const { return *members; }

  /// Returns once `isReady()`, which `peer` brings about and then rings this rank's bell. Throws
  /// `PeerError` if it never will, and the group's failure if there is one.
  template <typename Predicate>
  void await(int peer, const char *what, const Predicate &isReady) {
    if (!isReady())
      awaitSlowly(peer, what, std::cref(isReady));
  }
  /// The same for a peer that may itself be waiting. It gets time to report what it waits for.
  void awaitPatiently(int peer, const char *what, const std::function<bool()> &isReady);

  /// Throws for an error of the link. A link often notices a death before the roster does, and
  /// cannot say whose, so this gives the roster a moment to name the rank.
  [[noreturn]] void explain(const Error &symptom);

  /// Breaks the group, unless it is broken already.
  void fail(const Error &error);
  /// From any thread.
  [[nodiscard]] std::optional<Error> failure();

  /// The step being enqueued. It belongs to the launching thread.
  StepMark step;
  /// That step's mark while the launching thread is inside NCCL, and otherwise 0.
  std::atomic<uint32_t> callsNcclAt = 0;
  /// The launches that were the runtime's own, which messages do not count.
  uint64_t ownLaunches = 0;

private:
  using Clock = std::chrono::steady_clock;

  void awaitSlowly(int peer, const char *what, const std::function<bool()> &isReady,
                   std::chrono::milliseconds grace = {});
  void record(const Cause &cause);
  /// Such as "has died". Null for a peer that is still there.
  [[nodiscard]] const char *departureOf(int peer) const;
  /// The peer that has come least far.
  [[nodiscard]] int laggard() const;

  void watch();
  void release();
  /// An error of `askDevice` breaks the group.
  void orFail(const std::function<void()> &askDevice);
  Observation observe();
  void addNccl(Observation &observation) const;
  /// Whether some peer has come further than this rank, and none less far.
  [[nodiscard]] bool isLast() const;
  [[nodiscard]] std::string describeCulprit(const Observation &stall) const;
  [[nodiscard]] bool isHeldUpBy(int departed) const;
  void lookAtReadyFlags(const Observation &stall, Clock::duration length);
  [[nodiscard]] bool knowsBest(const Observation &stall) const;
  void judgeStall(const Observation &stall, Clock::time_point start);
  [[nodiscard]] std::chrono::milliseconds pollPeriod() const;
  /// Returns false when it is time to stop.
  bool nap(std::chrono::milliseconds length);

  const std::shared_ptr<Roster> members;
  ControlBlock &controlBlock;
  const Hooks hooks;
  /// Written before `hasNccl`.
  NcclHooks nccl;
  std::atomic<bool> hasNccl = false;
  std::atomic<std::chrono::milliseconds> deadline{std::chrono::minutes(1)};

  // Of the present stall. They belong to the watchdog's thread.
  bool hasLookedAtReadyFlags = false;
  std::optional<AwaitedRows> awaited;
  /// A look at the ready flags that is under way. It may have begun in an earlier stall.
  std::future<std::optional<AwaitedRows>> look;
  bool isLookStale = false;

  std::mutex mutex;
  std::condition_variable wake;
  bool isStopping = false;
  std::thread thread;
};

/// Such as "rows 0-511".
std::string describeRows(plan::Range tokens);

/// Returns once every rank has made the same claim for its next launch. Throws `Error`.
void checkLaunch(Watchdog &watchdog, const Claim &claim);

/// Gives every rank each rank's word, on the host, and fails as `checkLaunch` does.
std::vector<uint64_t> exchangeWords(Watchdog &watchdog, uint64_t word);

} // namespace tpo::runtime
