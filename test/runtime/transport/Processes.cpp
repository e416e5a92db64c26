#include "runtime/transport/Processes.h"

#include "tpo/tpo.h"

#include <csignal>
#include <cstring>
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

namespace tpo::test {
namespace {

/// So long that only a hang reaches it.
constexpr unsigned hangSeconds = 300;

pid_t start(const std::function<int()> &body) {
  (void)std::fflush(nullptr);
  const pid_t child = fork();
  if (child < 0)
    throw std::system_error(errno, std::system_category(), "fork");
  if (child > 0)
    return child;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  alarm(hangSeconds);
  // Not _exit, which would skip the leak check of a sanitized build.
  std::exit(body());
}

} // namespace

struct Exchange::Shared {
  pthread_barrier_t barrier;
  std::array<std::byte, 16384> bytes;
};

Exchange::Exchange(int size)
    : size(size), shared(static_cast<Shared *>(mmap(nullptr, sizeof(Shared), PROT_READ | PROT_WRITE,
                                                    MAP_SHARED | MAP_ANONYMOUS, -1, 0)),
                         [](Shared *pages) { munmap(pages, sizeof(Shared)); }) {
  pthread_barrierattr_t attributes;
  pthread_barrierattr_init(&attributes);
  pthread_barrierattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
  pthread_barrier_init(&shared->barrier, &attributes, size);
}

void Exchange::barrier() const { pthread_barrier_wait(&shared->barrier); }

void Exchange::allGather(int rank, const void *mine, void *everyone, size_t bytes) const {
  ASSERT_LE(size * bytes, shared->bytes.size());
  std::memcpy(&shared->bytes[rank * bytes], mine, bytes);
  barrier();
  std::memcpy(everyone, shared->bytes.data(), size * bytes);
  barrier();
}

void runProcesses(int count, const std::function<void(int)> &body, int victim) {
  std::map<pid_t, int> running;
  for (int index = 0; index < count; ++index)
    running[start([&] {
      SCOPED_TRACE(testing::Message() << "process " << index);
      try {
        body(index);
      } catch (const std::exception &error) {
        ADD_FAILURE() << error.what();
      }
      return testing::Test::HasFailure() ? 1 : 0;
    })] = index;

  std::vector<pid_t> stopped;
  // After a failure the others may be waiting for the one that failed.
  while (!running.empty() && !testing::Test::HasFailure()) {
    int status = 0;
    const pid_t child = waitpid(-1, &status, WUNTRACED);
    const int index = running.extract(child).mapped();
    if (WIFSTOPPED(status))
      stopped.push_back(child);
    if (index == victim)
      EXPECT_TRUE(WIFSTOPPED(status) || (WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL))
          << "the victim ended with wait status " << status;
    else
      EXPECT_EQ(status, 0) << "the wait status of process " << index;
  }
  for (const auto &[child, index] : running)
    stopped.push_back(child);
  for (const pid_t child : stopped) {
    kill(child, SIGKILL);
    waitpid(child, nullptr, 0);
  }
}

bool hasGpu() {
  static const bool isThere = [] {
    int status = 0;
    waitpid(start([] { return tpo_device_probe(TPO_DEVICE_CUDA); }), &status, 0);
    return status == 0;
  }();
  return isThere;
}

} // namespace tpo::test
