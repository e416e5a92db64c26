#pragma once

#include "bench/Benchmarks.h"
#include "bench/Timing.h"
#include "executor/Executable.h"
#include "harness/RankTensors.h"

namespace tpo::bench {

/// Rank 0 of a region on the production executor, with a transport that stands in for its peers.
class MirroredRank {
public:
  using MakeTransport = std::function<std::unique_ptr<runtime::Transport>(
      std::shared_ptr<runtime::Device>, const plan::Plan &)>;

  MirroredRank(harness::Backend &backend, std::shared_ptr<const plan::Plan> plan,
               const MakeTransport &makeTransport);

  /// Starts a batch of these sequences. Everything that a call should write becomes NaN.
  void prepare(std::vector<int64_t> lengths);
  /// In training, the forward and then the backward.
  void launch() { launch(batch.view()); }
  /// Runs the first `tokens` rows of the prepared batch.
  void launch(int64_t tokens);
  void setAttention(tpo_attention_fn attend, void *context) {
    executable.setAttention(attend, context);
  }
  /// For a graph that has captured the prepared batch.
  void prepareReplay() { executable.prepareReplay(batch.tokens(), batch.view(), backend.stream()); }
  /// Random numbers stand for the peers' rows on a link that does not deliver any.
  void refillPeersRows();
  /// A GPU draws less power on NaN, and so runs faster.
  void requireFiniteOutputs() const;
  void zeroGradients() { tensors.zeroGradients(); }
  /// Numbered as by `harness::Session::run`: the outputs, and then the weights' gradients.
  [[nodiscard]] harness::Slice output(size_t index) const;
  [[nodiscard]] std::span<std::byte> sharedArena() const { return group->transport->sharedArena(); }

  const std::shared_ptr<const plan::Plan> region;

private:
  void launch(const tpo_batch_t &request);

  harness::Backend &backend;
  harness::Seeds seeds;
  harness::RankTensors tensors;
  harness::Batch batch;
  std::shared_ptr<runtime::Group> group;
  runtime::Executable executable;
};

/// By strategy.
using MirroredRanks = std::map<std::string, std::unique_ptr<MirroredRank>>;

/// One result row. `times` has each strategy, "compute" and "plain".
Json regionRow(const Cluster &cluster, const MirroredRanks &ranks, int64_t tokens,
               const std::map<std::string, Measurement> &times);

/// One rank's, as pytorch_layer.py takes them. Function 0 is the region between two attentions.
Json sizesOf(const plan::Plan &layer);

/// The serial plan with a transport that moves nothing and takes no time.
std::unique_ptr<MirroredRank> createComputeOnlyRank(harness::Backend &backend,
                                                    std::shared_ptr<const plan::Plan> serial);

} // namespace tpo::bench
