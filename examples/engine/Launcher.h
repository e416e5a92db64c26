// Stands in for torchrun, Ray or MPI: starts a process for each rank, and gives them an all-gather.
#pragma once

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <functional>
#include <pthread.h>
#include <stdexcept>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>
#include <vector>

class ProcessGroup {
public:
  /// Returns the job's exit status.
  static int launch(int size, const std::function<void(ProcessGroup &)> &body) {
    void *pages =
        mmap(nullptr, sizeof(Shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED)
      throw std::bad_alloc();
    auto &shared = *new (pages) Shared;
    pthread_barrierattr_t attributes;
    pthread_barrierattr_init(&attributes);
    pthread_barrierattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_barrier_init(&shared.barrier, &attributes, size);

    std::vector<pid_t> running;
    bool isWell = true;
    for (int rank = 0; rank < size && isWell; ++rank) {
      const pid_t child = fork();
      if (child == 0)
        return ProcessGroup(shared, rank, size).run(body);
      isWell = child > 0;
      if (isWell)
        running.push_back(child);
    }
    for (int status = 0; isWell && !running.empty(); isWell = status == 0)
      std::erase(running, wait(&status));
    for (const pid_t child : running)
      kill(child, SIGKILL);
    return isWell ? 0 : 1;
  }

  /// A `tpo_all_gather_fn`.
  static int allGather(void *context, const void *mine, void *everyone, size_t bytes) {
    const auto &group = *static_cast<ProcessGroup *>(context);
    if (group.size * bytes > group.shared.bytes.size())
      return 1;
    std::memcpy(&group.shared.bytes[group.rank * bytes], mine, bytes);
    pthread_barrier_wait(&group.shared.barrier);
    std::memcpy(everyone, group.shared.bytes.data(), group.size * bytes);
    pthread_barrier_wait(&group.shared.barrier);
    return 0;
  }

  const int rank;
  const int size;

private:
  struct Shared {
    pthread_barrier_t barrier;
    std::array<char, 1 << 17> bytes;
  };

  ProcessGroup(Shared &shared, int rank, int size) : rank(rank), size(size), shared(shared) {}

  int run(const std::function<void(ProcessGroup &)> &body) {
    try {
      body(*this);
      return 0;
    } catch (const std::exception &error) {
      (void)std::fprintf(stderr, "error: rank %d: %s\n", rank, error.what());
      return 1;
    }
  }

  Shared &shared;
};
