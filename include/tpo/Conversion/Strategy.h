// Strategies, and the registry in which --tpo-choose-schedule and --tpo-expand-schedule find them.
//
// A strategy says how a region's rows may be cut into blocks, and how each block travels. The rest
// is common to all: forming kernels, placing buffers, ordering steps on lanes, timing and checking.
// Ranks are named by distance: peer k of rank r is rank (r + k) % tp, and shard 0 is a rank's own.
#pragma once

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/SmallVector.h"
#include "llvm/ADT/StringRef.h"
#include "llvm/Support/Error.h"

#include <memory>
#include <vector>

namespace tpo {

/// One way to cut a region's rows.
struct Cut {
  /// The proportions of the blocks.
  std::vector<int64_t> blocks = {1};
  /// All-reduces send every row to every peer, instead of scattering and gathering. Such a cut is
  /// tried only on a region that has one.
  bool isOneShot = false;

  bool operator==(const Cut &) const = default;
};

/// Cuts of 1 to `mostBlocks` blocks. Nothing hides the first block's first transfer or the last
/// block's last, so beside even cuts there are those that rise from a small block and fall again.
std::vector<Cut> generateCuts(int mostBlocks);

/// One block of one collective, on two ranks or more.
struct Transfer {
  enum class Kind : uint8_t {
    Gather,  ///< Each peer gets this rank's rows.
    Scatter, ///< Each peer gets this rank's partial sums for that peer's rows.
    OneShot, ///< Each peer gets this rank's partial sums for all rows.
  };

  Kind kind = Kind::Gather;
  int tp = 2;
  int block = 0;
  int blockCount = 1;
};

/// How a transfer is made. Every rank takes the same route.
struct Route {
  using Peers = llvm::SmallVector<int>;

  /// Batches of copies, each followed by a signal. Together they name each peer once. With none,
  /// the transfer is a whole collective, which holds up the compute lane.
  std::vector<Peers> sends;
  /// The peers whose rows are awaited together. Each is named once, unless there are no sends. What
  /// a rank sends to its peer k, it gets from its peer tp - k.
  std::vector<Peers> waits;
  /// Cuts the GEMM that reads what is gathered, or that makes the partial sums: one step for each
  /// shard from 0 to tp - 1, in this order. With none, one step takes the whole block.
  llvm::SmallVector<int> gemmShards;
  /// A kernel moves the rows of the whole collective over peer memory. It takes effect only if all
  /// of a schedule's transfers are whole collectives.
  bool isDirect = false;

  static Route collective() { return {}; }
  static Route direct() { return {.isDirect = true}; }
  /// One batch of copies to all peers, one wait and one GEMM.
  static Route atOnce(const Transfer &transfer);
  /// Peer by peer, so that each shard's GEMM runs while another shard travels.
  static Route byRank(const Transfer &transfer);
};

/// Its answers must depend on their arguments alone.
class Strategy {
public:
  virtual ~Strategy() = default;

  /// As it is spelled in `strategy=`, in `#tpo.schedule`, and in plans.
  [[nodiscard]] virtual llvm::StringRef getName() const = 0;
  /// The cuts that the search times. A schedule that is set by hand may have any other.
  [[nodiscard]] virtual std::vector<Cut> getCuts() const = 0;
  [[nodiscard]] virtual Route getRoute(const Transfer &transfer) const = 0;
};

/// Refuses a name that is taken or malformed, and cuts that no plan can hold. Like passes,
/// strategies are registered before any pass runs, and stay for the life of the process.
llvm::Error registerStrategy(std::unique_ptr<Strategy> strategy);

/// The built-in ones, `serial` first, and then the others as they were registered.
llvm::ArrayRef<std::unique_ptr<Strategy>> getStrategies();

/// Null if none has that name.
const Strategy *findStrategy(llvm::StringRef name);

/// For a message: "serial, chunked, pipelined, fused or direct".
std::string listStrategies();

/// Refuses a strategy if any of its routes for these sizes breaks the rules of `Route`.
llvm::Error verifyRoutes(const Strategy &strategy, int tp, int blockCount);

} // namespace tpo
