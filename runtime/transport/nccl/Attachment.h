#pragma once

#include "transport/nccl/NcclLibrary.h"

#include <atomic>
#include <chrono>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>

namespace tpo::runtime {

/// The life of the NCCL handles behind one communicator: making them, stopping them and freeing
/// them, none of which may hang.
///
/// NCCL can safely abort only a non-blocking communicator, but starts a thread for every call on
/// one. So tpo makes a non-blocking root, and launches on a blocking split of it. The two share
/// their resources, and so to abort the root also ends a call on the split, without freeing it.
class Attachment {
public:
  using Clock = std::chrono::steady_clock;

  /// Joins the other ranks, on the current device. Throws `Error`, at `end` at the latest.
  Attachment(const NcclLibrary &nccl, const NcclLibrary::UniqueId &id, int rank, int size,
             Clock::time_point end);
  /// To the engine's communicator, which `stop` ends after a failure.
  Attachment(const NcclLibrary &nccl, NcclLibrary::Handle borrowed, std::function<void()> stop);
  Attachment(const Attachment &) = delete;
  Attachment &operator=(const Attachment &) = delete;
  /// NCCL frees nothing while a CUDA graph holds one of its kernels, so after a few seconds this
  /// leaves the rest to a thread.
  ~Attachment();

  /// Calls `enqueue` with the handle, within a group of NCCL's, and returns once the work is on its
  /// stream. Throws `Error`.
  void launch(const char *action, const auto &enqueue) { launchBy(action, std::cref(enqueue)); }

  // These are for any thread.

  /// What NCCL's own threads have met, such as a broken connection.
  [[nodiscard]] std::optional<std::string> findError();
  /// Makes enqueued operations end, and later ones throw. It does not wait for that.
  void abort();
  [[nodiscard]] bool isAborted() const { return hasAborted; }

private:
  /// What the threads that end the handles need.
  struct Handles;
  class Errand;

  void launchBy(const char *action, const std::function<void(NcclLibrary::Handle)> &enqueue);
  void join(const NcclLibrary::UniqueId &id, int rank, int size, Clock::time_point end);
  /// Polls `handle` while it is in progress, and is still `inProgress` after an abort or at `end`.
  [[nodiscard]] NcclLibrary::Result outcomeOf(NcclLibrary::Handle handle,
                                              Clock::time_point end = Clock::time_point::max());
  [[nodiscard]] NcclLibrary::Result stateOf(NcclLibrary::Handle handle);

  const NcclLibrary &nccl;
  const std::shared_ptr<Handles> handles;
  /// Held to ask for a handle's state, and to set `hasAborted`.
  std::mutex stateMutex;
  std::atomic<bool> hasAborted = false;
  /// Whether the latest launch was finished when NCCL returned.
  std::atomic<bool> isBlocking = false;
  std::unique_ptr<Errand> aborting;
};

} // namespace tpo::runtime
