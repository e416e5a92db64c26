// What an engine does with CUDA and NCCL themselves, for tests. In a build without CUDA, the tests
// that would call it are skipped.
#pragma once

#include "runtime/transport/Engine.h"

#include <atomic>
#include <chrono>

namespace tpo::test {

/// What `enqueue` puts on the member's stream, as a CUDA graph.
class Graph {
public:
  Graph(const Member &member, const std::function<void()> &enqueue);
  void replay() const;

private:
  [[maybe_unused]] void *stream;
  std::shared_ptr<void> instance;
};

/// Has `stream` call `action` on the host, and wait for it.
void enqueueOnHost(tpo_stream_t stream, std::function<void()> action);

bool isHopper();
/// Waits for all of the process's work.
void synchronizeGpu();
/// Loads a kernel that this process has not used yet, as its first launch would.
void loadModule();

/// Takes all the memory that the GPU has left, for as long as the result lives.
std::shared_ptr<void> fillGpuMemory();

/// A kernel like NCCL's: it takes whole SMs, on Hopper in clusters of four, on a stream of its own.
class SmHolder {
public:
  SmHolder();
  void hold(int sms, std::chrono::nanoseconds length) const;

private:
  [[maybe_unused]] void *kernel = nullptr;
  std::shared_ptr<void> stream;
};

/// The engine's own NCCL communicator, over ranks that pose as hosts, with a stream to itself.
class EngineNccl {
public:
  EngineNccl(const Exchange &exchange, int rank);
  EngineNccl(const EngineNccl &) = delete;
  EngineNccl &operator=(const EngineNccl &) = delete;
  ~EngineNccl();

  void startAllReduce();
  void expectAllReduced();
  /// For `abort_communicator`.
  static void abort(void *self);
  [[nodiscard]] static bool canRevoke();

  void *communicator = nullptr;
  std::atomic<int> aborts;

private:
  static constexpr int64_t count = 1 << 16;

  int size;
  std::unique_ptr<harness::Backend> backend;
  harness::Buffer ones;
  harness::Buffer sums;
};

} // namespace tpo::test
