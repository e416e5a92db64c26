// The steps of a schedule. Every rank runs the same steps, so ranks are named by distance: peer k
// is rank (me + k) mod tp.
#pragma once

#include "plan/Kernel.h"

namespace tpo::plan {

/// One batch of copies into the peers' `destination`, a shared buffer. To an inbox go the
/// receiver's rows (`Rows::receiverShard`), to a wide inbox all of the block's (`Rows::allShards`),
/// which must lie back to back in `source`, and to any other buffer the sender's own (shard 0).
struct Send {
  int source = 0;
  int destination = 0;
  std::vector<int> peers;

  bool operator==(const Send &) const = default;
};

/// Tells each peer that everything before this step on its lane is done. A variant raises a flag
/// at most once for each peer.
struct Signal {
  int flag = 0;
  std::vector<int> peers;

  bool operator==(const Signal &) const = default;
};

/// Holds the lane until each of these peers has raised `flag` for this rank.
struct Wait {
  int flag = 0;
  std::vector<int> peers;

  bool operator==(const Wait &) const = default;
};

enum class CollectiveKind { AllGather, ReduceScatter, AllReduce };
constexpr auto namesOf(CollectiveKind /*tag*/) {
  return std::array{"all_gather", "reduce_scatter", "all_reduce"};
}

/// A whole collective: a barrier, a send to every peer, and a second barrier. It only moves rows.
/// An all-gather works in place (`source` is `destination`, rows are shard 0); a reduce-scatter
/// fills an inbox (rows are `Rows::receiverShard`) for a later reduce step; an all-reduce fills a
/// wide inbox (rows are `Rows::allShards`) in one shot, likewise.
struct Collective {
  CollectiveKind kind = CollectiveKind::AllGather;
  int source = 0;
  int destination = 0;
  /// Over peer memory a kernel may move the rows; see fusion/Direct.h.
  bool isDirect = false;

  bool operator==(const Collective &) const = default;
};

using Operation = std::variant<Send, Signal, Wait, Collective, Launch>;

template <typename... Kinds>
bool isAnyOf(const Operation &operation) {
  return (std::holds_alternative<Kinds>(operation) || ...);
}

/// The defaults for a step that is no launch.
inline KernelTraits traitsOf(const Operation &operation) {
  const auto *launch = std::get_if<Launch>(&operation);
  return launch == nullptr ? KernelTraits() : launch->kernel->traits;
}

/// Null unless the step launches this kernel.
inline const Launch *launchOf(const Kernel &kernel, const Operation &operation) {
  const auto *launch = std::get_if<Launch>(&operation);
  return launch != nullptr && launch->is(kernel) ? launch : nullptr;
}

/// Of the alternatives before `Launch`, which goes by the name of its kernel.
constexpr std::array messageNames{"send", "signal", "wait", "collective"};

inline const char *kindName(const Operation &operation) {
  const auto *launch = std::get_if<Launch>(&operation);
  return launch == nullptr ? messageNames[operation.index()] : launch->kernel->name.c_str();
}

/// The caller's stream. GEMMs, attention and their gradients run only here.
constexpr int computeLane = 0;
constexpr int maxLanes = 4;

/// Steps are listed in the order the host enqueues them, and a lane runs its own in that order.
/// All lanes start after the previous call has ended, and a call ends when all its lanes have.
struct Step {
  Operation operation;
  /// Signals and waits have no rows, and leave the default.
  Rows rows;
  int lane = computeLane;
  /// Earlier steps, on other lanes, that must finish first.
  std::vector<int> after;

  bool operator==(const Step &) const = default;
};

/// Builds a visitor for `std::visit` from lambdas.
template <typename... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};
template <typename... Cases>
Overloaded(Cases...) -> Overloaded<Cases...>;

} // namespace tpo::plan
