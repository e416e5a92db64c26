#include "transport/watchdog/Interrupts.h"

#include "support/Error.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <mutex>
#include <unistd.h>

namespace tpo::runtime {
namespace {

using Clock = std::chrono::steady_clock;

/// A wait that was about to end anyway leaves its group whole.
constexpr std::chrono::milliseconds grace{300};

/// When the latest signal came, and the one before it.
std::array<std::atomic<Clock::time_point>, 2> arrivals;
std::atomic<int> signalsNeeded = 1;
/// An interpreter has taken every signal that came before its main thread's latest call.
std::atomic<Clock::time_point> mainThreadsCall = Clock::time_point::max();
/// Written once, before `noteInterrupt` can run.
struct sigaction programsAction;

void noteInterrupt(int number, siginfo_t *info, void *context) {
  static_assert(std::atomic<Clock::time_point>::is_always_lock_free);
  arrivals[1] = arrivals[0].exchange(Clock::now());
  if ((programsAction.sa_flags & SA_SIGINFO) != 0)
    programsAction.sa_sigaction(number, info, context);
  else
    programsAction.sa_handler(number);
}

} // namespace

void endWaitsOnInterrupt(int signals) {
  if (signals < 1 || signals > std::ssize(arrivals))
    throw Error(ErrorKind::InvalidArgument, "signals is ", signals, "; use 1 or 2");
  signalsNeeded = signals;

  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  struct sigaction action{};
  sigaction(SIGINT, nullptr, &action);
  if (action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN)
    return;
  if (!programsAction.sa_handler)
    programsAction = action;
  // Any other handler came later, and may itself call `noteInterrupt`.
  if (action.sa_handler == programsAction.sa_handler) {
    action.sa_sigaction = noteInterrupt;
    action.sa_flags |= SA_SIGINFO;
    sigaction(SIGINT, &action, nullptr);
  }
}

void noteCall() {
  thread_local const bool isMainThread = gettid() == getpid();
  if (isMainThread)
    mainThreadsCall = Clock::now();
}

bool isInterrupted(Clock::time_point start) {
  const Clock::time_point first = arrivals[signalsNeeded - 1];
  return first >= std::min(start, mainThreadsCall.load()) &&
         Clock::now() - arrivals[0].load() >= grace;
}

} // namespace tpo::runtime
