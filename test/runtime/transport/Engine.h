// What an engine does with the C API, for tests.
#pragma once

#include "harness/RankTensors.h"
#include "runtime/transport/Processes.h"

#include <filesystem>
#include <gmock/gmock.h>
#include <random>

namespace tpo::test {

enum class Link { SharedMemory, CudaIpc, Nccl };

std::string nameOf(Link link);
constexpr tpo_device_t deviceOf(Link link) {
  return link == Link::SharedMemory ? TPO_DEVICE_CPU : TPO_DEVICE_CUDA;
}

/// Has NCCL, and tpo, take this process for a host of its own that loopback reaches. That is the
/// only way in which NCCL lets ranks share a GPU.
void poseAsHost(int index);

/// A new one, which goes with all that it holds.
struct TemporaryFolder {
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder &) = delete;
  TemporaryFolder &operator=(const TemporaryFolder &) = delete;
  ~TemporaryFolder() { std::filesystem::remove_all(path); }

  const std::filesystem::path path;
};

/// One rank's group.
class Member {
public:
  using Adjust = std::function<void(tpo_group_options_t &)>;

  /// Throws `Error`. By default it has room for every plan of these tests.
  Member(const Exchange &exchange, int rank, Link link, const Adjust &adjust = {});
  Member(const Member &) = delete;
  Member &operator=(const Member &) = delete;
  ~Member() { tpo_group_destroy(group); }

  [[nodiscard]] tpo_group_info_t info() const;
  /// All ranks call this together. Loading a model takes each its own time, which a deadline that
  /// was short from the start would not cover.
  void shortenDeadline(std::chrono::milliseconds deadline) const;
  /// From any thread.
  void awaitFailure() const;

  const Exchange &exchange;
  const int rank;
  const std::unique_ptr<harness::Backend> backend;
  tpo_group_t *group = nullptr;
};

/// A plan on one rank, with seeded tensors.
class Model {
public:
  Model(Member &member, plan::Plan source);
  Model(const Model &) = delete;
  Model &operator=(const Model &) = delete;
  ~Model() { tpo_executable_destroy(executable); }

  /// After `tensors.prepare(batch, call)`. For training, a forward and then its backward.
  tpo_status_t launch(const harness::Batch &batch, size_t call = 0);
  /// Waits for the stream, and returns the group's status.
  tpo_status_t finish();
  /// Has all of them in flight together.
  void expectToRun(const std::vector<harness::Batch> &batches);
  /// Weight gradients must be those of this batch alone.
  void expectRight(const harness::Batch &batch, size_t call = 0);
  void expectNaN(const harness::Batch &batch) const;

  Member &member;
  const std::shared_ptr<const plan::Plan> plan;
  const harness::Seeds seeds;
  harness::RankTensors tensors;
  tpo_executable_t *executable = nullptr;
};

constexpr std::array strategies = {"serial", "chunked", "pipelined", "fused", "direct"};

/// A decoder layer that runs `strategy` at every token count. "training" is a pipelined one with a
/// backward, whose key heads have two holders at tp=4. "replicated" is a serial one without
/// sequence parallelism, and those named "wide_*" have GEMMs that fill a GPU.
plan::Plan planFor(const std::string &strategy, int tp);

/// One with all its rows on the last rank, one of a single token, an empty one, then ragged ones.
/// Every rank draws the same.
std::vector<harness::Batch> drawBatches(const plan::Plan &plan, Link link, int count);

} // namespace tpo::test
