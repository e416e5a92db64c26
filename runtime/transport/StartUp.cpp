#include "transport/StartUp.h"

#include "transport/watchdog/Interrupts.h"

#include <future>
#include <thread>

namespace tpo::runtime {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr auto pollPeriod = 50ms;
/// Beyond the deadline, for ranks that set up their devices at different speeds. It also lets an
/// all-gather with a like limit of its own report first.
constexpr auto gatherGrace = 2s;
/// The same for the work between two all-gathers. NCCL takes seconds to make a communicator.
constexpr auto workGrace = 1min;

/// What the caller and the thread share. Either may be the last to hold it.
class StartUp {
public:
  StartUp(const tpo_group_options_t &options,
          const std::function<std::shared_ptr<Device>()> &createDevice)
      : given(options) {
    try {
      device = createDevice();
    } catch (const std::exception &) {
      deviceFailure = std::current_exception();
    }
  }

  Connection connect(const Surroundings &surroundings) {
    tpo_group_options_t options = given;
    options.all_gather_context = this;
    options.all_gather = [](void *self, const void *mine, void *everyone, size_t bytes) {
      return static_cast<StartUp *>(self)->gather(mine, everyone, bytes);
    };
    return connectGroup(
        options,
        [&] {
          if (deviceFailure)
            std::rethrow_exception(deviceFailure);
          return device;
        },
        surroundings);
  }

  /// Once this has returned an error, the engine's all-gather is not called again.
  std::optional<Error> abandonIfOverdue() {
    const std::scoped_lock lock(mutex);
    const std::chrono::milliseconds deadline = deadlineOf(given);
    const bool isOverdue =
        Clock::now() - stageStart > deadline + (isGathering ? gatherGrace : workGrace);
    isAbandoned = isOverdue || isInterrupted(start);
    if (!isAbandoned)
      return std::nullopt;
    if (!isOverdue)
      return Error(ErrorKind::Timeout, "rank ", given.rank, " was interrupted in start-up");
    return Error(ErrorKind::Timeout, "in start-up, rank ", given.rank, " waited ", deadline.count(),
                 " ms for ",
                 isGathering ? "the other ranks; every rank must start the group"
                             : "its transport to connect; see the other ranks' messages");
  }

private:
  /// Returns false if the caller has gone.
  bool enterStage(bool gathers) {
    const std::scoped_lock lock(mutex);
    stageStart = Clock::now();
    isGathering = gathers;
    return !isAbandoned;
  }

  int gather(const void *mine, void *everyone, size_t bytes) {
    std::optional<CallScope> makesDeviceCurrent;
    if (device)
      makesDeviceCurrent.emplace(*device);
    if (!enterStage(/*gathers=*/true))
      return 1;
    const int status = given.all_gather(given.all_gather_context, mine, everyone, bytes);
    return enterStage(/*gathers=*/false) ? status : 1;
  }

  const tpo_group_options_t given;
  const Clock::time_point start = Clock::now();
  std::shared_ptr<Device> device;
  /// All ranks must hear of it.
  std::exception_ptr deviceFailure;

  std::mutex mutex;
  Clock::time_point stageStart = start;
  bool isGathering = false;
  bool isAbandoned = false;
};

} // namespace

Connection startGroup(const tpo_group_options_t &options,
                      const std::function<std::shared_ptr<Device>()> &createDevice,
                      const Surroundings &surroundings) {
  const auto startUp = std::make_shared<StartUp>(options, createDevice);
  std::packaged_task<Connection()> task(
      [startUp, surroundings] { return startUp->connect(surroundings); });
  std::future<Connection> connection = task.get_future();
  std::thread thread(std::move(task));
  while (connection.wait_for(pollPeriod) != std::future_status::ready)
    if (std::optional<Error> error = startUp->abandonIfOverdue()) {
      thread.detach();
      throw std::move(*error);
    }
  thread.join();
  return connection.get();
}

} // namespace tpo::runtime
