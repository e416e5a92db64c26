#include "harness/backend/Threads.h"

#include <cstring>
#include <thread>

namespace tpo::harness {

void runOnThreads(int count, const std::function<void(int)> &body,
                  const std::function<void()> &onFailure) {
  std::once_flag failed;
  std::exception_ptr failure;
  const auto attempt = [&](const auto &action) {
    try {
      action();
    } catch (...) {
      std::call_once(failed, [&] { failure = std::current_exception(); });
      if (onFailure)
        onFailure();
    }
  };

  std::vector<std::thread> threads;
  attempt([&] {
    threads.reserve(count);
    for (int index = 0; index < count; ++index)
      threads.emplace_back([&, index] { attempt([&] { body(index); }); });
  });
  for (std::thread &thread : threads)
    thread.join();
  if (failure)
    std::rethrow_exception(failure);
}

Rendezvous::Rendezvous(int ranks) : seats(ranks, Seat{this}) {}

int Rendezvous::allGather(void *context, const void *mine, void *everyone, size_t bytes) {
  Seat &seat = *static_cast<Seat *>(context);
  return seat.owner->meet(seat, mine, everyone, bytes) ? 0 : 1;
}

bool Rendezvous::meet(Seat &seat, const void *mine, void *everyone, size_t bytes) {
  std::unique_lock lock(mutex);
  if (isAborted)
    return false;
  seat.mine = mine;
  seat.everyone = everyone;
  const size_t myRound = round;
  if (++arrived < seats.size()) {
    changed.wait(lock, [&] { return round != myRound || isAborted; });
    return round != myRound;
  }

  // The last to arrive copies for all, while their memory is still in place.
  for (const Seat &receiver : seats)
    for (size_t rank = 0; rank < seats.size(); ++rank)
      std::memcpy(static_cast<char *>(receiver.everyone) + (rank * bytes), seats[rank].mine, bytes);
  arrived = 0;
  ++round;
  changed.notify_all();
  return true;
}

void Rendezvous::abort() {
  const std::scoped_lock lock(mutex);
  isAborted = true;
  changed.notify_all();
}

} // namespace tpo::harness
