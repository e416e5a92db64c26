#pragma once

#include "executor/Group.h"
#include "plan/Binding.h"

namespace tpo::runtime {

/// Moves a tensor between the caller's shards, each one run of tokens, and a flow's, each with a
/// piece of every block. It is an all-to-all of the ranks' own rows, on the compute lane.
class Resharding {
public:
  enum class Direction { ToFlow, ToCaller };

  explicit Resharding(Group &group);

  /// `cut` is this rank's binding of a function that takes a shard of the flow's.
  void run(Direction direction, const plan::Binding &cut, std::span<const int64_t> callerRows,
           int64_t rowBytes, const std::byte *source, std::byte *destination);

private:
  /// Rows that go from one rank's shard to another's.
  struct Run {
    int64_t sourceRow = 0;
    int64_t destinationRow = 0;
    int64_t rows = 0;
  };

  [[nodiscard]] Run runOf(Direction direction, const plan::Binding &cut, int block, int sender,
                          int receiver) const;
  void barrier();

  Group &group;
  // Sized once.
  std::vector<plan::Range> callerTokens;
  std::vector<Message> messages;
  std::vector<SignalCount> counts;
  std::vector<ByteCopy> copies;
};

} // namespace tpo::runtime
