#include "transport/nccl/Forks.h"

#include <fcntl.h>
#include <mutex>
#include <pthread.h>
#include <set>

namespace tpo::runtime {
namespace {

struct ParentsSockets {
  /// Held across a fork.
  std::mutex mutex;
  std::set<int> numbers;
};

ParentsSockets &parentsSockets();

/// The numbers stay taken, since the child's copies of their owners will close them.
void dropSocketsInChild() {
  ParentsSockets &sockets = parentsSockets();
  if (const Descriptor nothing(open("/dev/null", O_RDWR | O_CLOEXEC)); nothing)
    for (const int number : sockets.numbers)
      dup3(nothing.get(), number, O_CLOEXEC);
  sockets.mutex.unlock();
}

/// Never destroyed, since a process may fork while it exits.
ParentsSockets &parentsSockets() {
  static ParentsSockets *const sockets = [] {
    pthread_atfork([] { parentsSockets().mutex.lock(); }, [] { parentsSockets().mutex.unlock(); },
                   dropSocketsInChild);
    return new ParentsSockets;
  }();
  return *sockets;
}

} // namespace

KeptFromForks::KeptFromForks(std::span<const Descriptor> sockets) {
  for (const Descriptor &socket : sockets)
    if (socket)
      numbers.push_back(socket.get());
  const std::scoped_lock lock(parentsSockets().mutex);
  parentsSockets().numbers.insert(numbers.begin(), numbers.end());
}

KeptFromForks::~KeptFromForks() {
  const std::scoped_lock lock(parentsSockets().mutex);
  for (const int number : numbers)
    parentsSockets().numbers.erase(number);
}

} // namespace tpo::runtime
