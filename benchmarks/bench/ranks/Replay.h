// Rank 0 on the `pcie` link: its peers' messages come from a recorded run of all ranks.
#pragma once

#include "bench/ranks/MirroredRank.h"
#include "harness/Session.h"
#include "transport/mirror/Recording.h"

namespace tpo::bench {

struct RankResults {
  /// Rank 0's slices of the outputs, and then of the weights' gradients.
  std::vector<harness::Slice> first;
  /// The other ranks' slices of the outputs, where those ranks ran.
  std::vector<harness::Slice> others;

  bool operator==(const RankResults &) const = default;
};

/// Starts from zero gradients.
RankResults runAllRanks(harness::Session &session, const plan::Plan &plan,
                        const std::vector<int64_t> &lengths);

/// Compares all that `found` has. Returns the worst relative error, or throws if it is over the
/// type's tolerance.
double requireClose(const RankResults &found, const RankResults &expected, plan::DType dtype,
                    const std::string &what);

/// What one rank sends in an all-gather or a reduce-scatter of the hidden states.
int64_t collectiveBytesOf(const plan::Plan &plan, int64_t tokens);

class Replay {
public:
  /// It has room for `storeBytes` of messages each way.
  Replay(harness::Backend &backend, int64_t storeBytes);

  /// Forgets the plan before.
  void load(std::shared_ptr<const plan::Plan> plan);
  /// Runs all ranks, and then rank 0 alone into buffers full of NaN, which a step that ran before
  /// its rows had crossed the link would spread. Throws if the two differ.
  RankResults verify(const std::vector<int64_t> &lengths, const std::string &what);

  /// Frees the other ranks. Each launch of this one replays the last verified batch, for as long
  /// as the `Replay` lives.
  std::unique_ptr<MirroredRank> takeRank() {
    session.reset();
    return std::move(rank);
  }

private:
  RankResults replay(const std::vector<int64_t> &lengths, size_t count);

  harness::Backend &backend;
  runtime::Recording recording;
  runtime::Memory outbox;
  std::unique_ptr<harness::Session> session;
  std::unique_ptr<MirroredRank> rank;
};

} // namespace tpo::bench
