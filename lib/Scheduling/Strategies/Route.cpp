#include "tpo/Conversion/Strategy.h"

#include "llvm/ADT/Sequence.h"
#include "llvm/Support/FormatVariadic.h"

namespace tpo {
namespace {

using Kind = Transfer::Kind;

std::string describe(llvm::ArrayRef<int> numbers) {
  return llvm::formatv("[{0}]", llvm::make_range(numbers.begin(), numbers.end()));
}

/// Empty if `named` has each of `first` to tp - 1 once.
std::string findGap(llvm::StringRef what, llvm::ArrayRef<int> named, int first, int tp) {
  const auto expected = llvm::to_vector(llvm::seq(first, tp));
  if (std::ranges::is_permutation(named, expected))
    return "";
  return llvm::formatv("its {0} name {1}; name each of {2} once", what, describe(named),
                       describe(expected));
}

std::string findGap(llvm::StringRef what, llvm::ArrayRef<Route::Peers> batches, int tp) {
  Route::Peers named;
  for (const Route::Peers &batch : batches) {
    if (batch.empty())
      return llvm::formatv("one of its {0} names no peer; leave it out", what);
    named.append(batch);
  }
  return findGap(what, named, 1, tp);
}

std::string findFlaw(const Route &route, int tp) {
  if (!route.sends.empty() || !route.waits.empty())
    for (const std::string &gap :
         {findGap("sends", route.sends, tp), findGap("waits", route.waits, tp)})
      if (!gap.empty())
        return gap;
  return route.gemmShards.empty() ? "" : findGap("gemmShards", route.gemmShards, 0, tp);
}

} // namespace

Route Route::atOnce(const Transfer &transfer) {
  const auto peers = llvm::to_vector(llvm::seq(1, transfer.tp));
  return {.sends = {peers}, .waits = {peers}};
}

Route Route::byRank(const Transfer &transfer) {
  const int tp = transfer.tp;
  const bool gathers = transfer.kind == Kind::Gather;
  Route route = atOnce(transfer);
  // Sends go to peers 1, 2, ... and so arrive from tp - 1, tp - 2, ... This rank's own shard needs
  // no transfer: it comes first after a gather, and last before a scatter.
  for (int turn = 0; turn < tp; ++turn)
    route.gemmShards.push_back((gathers ? tp - turn : turn + 1) % tp);
  // In one shot, every peer needs every shard, so none can be served early.
  if (transfer.kind != Kind::OneShot) {
    route.sends.clear();
    for (const int peer : llvm::seq(1, tp))
      route.sends.push_back({peer});
  }
  // A reduction needs every slot at once. Gathered shards can be used one by one, as they arrive.
  if (gathers)
    route.waits.assign(route.sends.rbegin(), route.sends.rend());
  return route;
}

llvm::Error verifyRoutes(const Strategy &strategy, int tp, int blockCount) {
  if (tp == 1)
    return llvm::Error::success();
  for (const auto &[kind, name] : {std::pair{Kind::Gather, "a gather"},
                                   {Kind::Scatter, "a scatter"},
                                   {Kind::OneShot, "a one-shot all-reduce"}})
    for (const int block : llvm::seq(blockCount))
      if (const std::string flaw = findFlaw(strategy.getRoute({kind, tp, block, blockCount}), tp);
          !flaw.empty())
        return llvm::createStringError(llvm::formatv(
            "strategy '{0}' has a bad route for block {1} of {2} in {3} at tp={4}: {5}",
            strategy.getName(), block, blockCount, name, tp, flaw));
  return llvm::Error::success();
}

} // namespace tpo
