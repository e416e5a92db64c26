// Runs a test's ranks as processes. The test's own process never touches CUDA, so it can fork.
#pragma once

#include <functional>
#include <memory>

namespace tpo::test {

/// The all-gather of one group. Make it before the fork.
class Exchange {
public:
  explicit Exchange(int size);

  void allGather(int rank, const void *mine, void *everyone, size_t bytes) const;
  void barrier() const;

  const int size;

private:
  struct Shared;
  std::shared_ptr<Shared> shared;
};

constexpr int noVictim = -1;

/// Runs `body(index)` in each of `count` new processes, and fails the test if an assertion fails in
/// one of them. The `victim` must instead kill or stop itself.
void runProcesses(int count, const std::function<void(int)> &body, int victim = noVictim);

/// Asked in another process.
bool hasGpu();

} // namespace tpo::test
