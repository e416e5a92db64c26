#pragma once

#include "transport/Bootstrap.h"

namespace tpo::runtime {

/// What the NCCL transport needs of NCCL.
class Communicator {
public:
  /// A send and a receive. Either is left out if it has no bytes.
  struct Exchange {
    int receiver = 0;
    std::span<const std::byte> outgoing;
    int sender = 0;
    std::span<std::byte> incoming;
  };

  virtual ~Communicator() = default;

  /// For the report.
  [[nodiscard]] virtual std::string describe() const = 0;
  /// Enqueues all of them as one operation.
  virtual void exchange(std::span<const Exchange> exchanges, void *stream) = 0;
  /// From another thread: makes enqueued operations end, and later ones throw.
  virtual void abort() = 0;
};

/// All ranks call this together. It borrows the engine's communicator if the options have one that
/// can be stopped after a failure, and otherwise makes one on `device`.
std::unique_ptr<Communicator> connectNccl(const Bootstrap &bootstrap, Device &device,
                                          const tpo_group_options_t &options);

} // namespace tpo::runtime
