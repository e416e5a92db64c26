#pragma once

#include "transport/Bootstrap.h"
#include "transport/Collectives.h"
#include "transport/nccl/Attachment.h"

namespace tpo::runtime {

/// One rank's NCCL communicator. Its functions throw `Error`.
class Communicator {
public:
  /// A send and a receive. Either is left out if it has no bytes.
  struct Exchange {
    int receiver = 0;
    std::span<const std::byte> outgoing;
    int sender = 0;
    std::span<std::byte> incoming;
  };

  /// All ranks call this together. It borrows the engine's communicator if the options have one
  /// that can be stopped after a failure, and otherwise makes one on `device`.
  static std::shared_ptr<Communicator> connect(const NcclLibrary &(*findLibrary)(),
                                               const Bootstrap &bootstrap, Device &device,
                                               const tpo_group_options_t &options);

  Communicator(const NcclLibrary &nccl, std::unique_ptr<Attachment> attachment, int rank,
               const char *origin, std::optional<DeviceId> madeOn = {});

  /// False for the engine's.
  [[nodiscard]] bool isOwnOn(const DeviceId &gpu) const { return madeOn == gpu; }
  /// For the report.
  [[nodiscard]] std::string describe() const;
  /// Each enqueues one operation.
  void exchange(std::span<const Exchange> exchanges, void *stream);
  void run(const CollectiveCall &call, void *stream);

  /// Any thread may ask it for errors, and abort it.
  const std::unique_ptr<Attachment> attachment;

private:
  void gather(const CollectiveCall &call, NcclLibrary::Handle handle, void *stream) const;
  void scatter(const CollectiveCall &call, NcclLibrary::Handle handle, void *stream) const;

  const NcclLibrary &nccl;
  const int rank;
  const char *const origin;
  const std::optional<DeviceId> madeOn;
};

} // namespace tpo::runtime
