// A cluster profile: every hardware number that the cost model uses. docs/cost-model.md describes
// the YAML form.
#pragma once

#include "plan/GemmChoice.h"
#include "tpo/Network/Topology.h"

#include "llvm/ADT/StringRef.h"
#include "llvm/Support/Error.h"

#include <cstdint>
#include <string>
#include <vector>

namespace tpo {

/// The output tile that one SM computes in one wave of a GEMM.
struct GemmTile {
  int64_t rows = 0;
  int64_t columns = 0;
  /// Its main loop's speed, as a share of the sustained rate.
  double efficiency = 0;
};

struct TimedGemmChoice {
  plan::GemmChoice choice;
  /// Its time over that of the library's first choice.
  double timeShare = 1;
};

struct GemmCosts {
  /// The main loop's sustained 16-bit rate with every SM busy.
  double teraflops = 0;
  double launchMicros = 0;
  /// A wave's prologue and epilogue.
  double waveMicros = 0;
  std::vector<GemmTile> tiles;
  std::vector<TimedGemmChoice> choices;
  /// Under a long load the clock falls. A GEMM of t takes 1 + loss x t / (t + onset) times as long.
  double throttleLoss = 0;
  double throttleOnsetMicros = 1000;
  /// tpo's own kernel takes GEMMs of up to this many rows. It reads the weights at this share of
  /// the nominal bandwidth, and starts under the kernel before it.
  int64_t thinRows = 0;
  double thinEfficiency = 0.8;
  double thinLaunchMicros = 0;
};

/// The persistent kernel that runs a group of GEMM steps.
struct FusedCosts {
  /// Only Hopper GPUs have it. Without it, the other figures mean nothing.
  bool isAvailable = false;
  /// Whether the `auto` strategy may choose it.
  bool isInAuto = false;
  double teraflops = 0;
  double launchMicros = 0;
  double waveMicros = 0;
  std::vector<GemmTile> tiles;
  /// What a kernel with in-kernel waits leaves to the steps that it waits for.
  int64_t spareSms = 0;
  /// The share of its usual speed that a row kernel keeps while it runs under the fused kernel...
  double rowKernelSpeed = 0;
  /// ...and the share of that time that the fused kernel loses.
  double rowKernelLoss = 0;
  /// What an in-kernel wait or an announcement takes in the place of an event.
  double edgeMicros = 0;
  /// The time that the copy engine takes to raise a ready flag for a multi-GEMM kernel.
  double readyFlagMicros = 3;
  /// A multi-GEMM kernel never pauses, so it runs at a lower clock. 0 means `teraflops`.
  double multiGemmTeraflops = 0;
  /// Host time for one group's launch.
  double hostMicros = 0;
};

/// Kernels that move rows over peer memory.
struct DirectCosts {
  /// Whether the link suits them. A link between nodes never does.
  bool isAvailable = false;
  /// Each access to a peer that depends on the one before, a flag's included.
  double hopMicros = 2;
  /// From one thread block's count to another's next load.
  double edgeMicros = 1.5;
  /// A row's norm, once its partial sums are there.
  double rowMicros = 2;
  /// The gradient of an activation, in the epilogue of a wide tile.
  double gradientMicros = 8;
  double launchMicros = 2;
  /// Host time for each exchange of a launch.
  double hostMicros = 2;
};

/// How much worse the machine may be than its profile says. `auto` weighs both cases.
struct Doubt {
  /// Added to each copy between GPUs, of rows or of a flag, and to `DirectCosts::hopMicros`.
  double copyMicros = 1.9;
  double hopMicros = 2;
  /// Multiplies the host's times.
  double hostFactor = 2;
};

/// Kernels that memory traffic bounds.
struct KernelCosts {
  /// The share of the memory's nominal bandwidth that a kernel reaches.
  double memoryEfficiency = 0;
  double launchMicros = 0;
  /// One on a side lane takes SMs from the library's GEMMs, whose waves then end unevenly. They
  /// lose this share of its time on top.
  double contention = 0;
};

struct AttentionCosts {
  /// Its rate, as a share of a GEMM's.
  double efficiency = 0;
  double launchMicros = 0;
  /// What a thread block of the forward pass takes beside its arithmetic.
  double tileMicros = 0;
  /// Plans know token counts only, so batches are taken to hold sequences of this length.
  int64_t sequenceTokens = 0;
  /// Otherwise cuDNN takes one sequence at a time, copied out and padded to a power of two.
  bool isPacked = true;
};

/// Device time that ordering costs.
struct SyncCosts {
  /// From the end of a step to the start of one on another lane that waits for it.
  double eventMicros = 0;
  /// One batch of stream writes, and each write in it.
  double signalMicros = 0;
  double signalPerPeerMicros = 0;
  /// One batch of stream waits whose flags are already up, and each wait in it.
  double waitMicros = 0;
  double waitPerPeerMicros = 0;
  /// What a lane takes to start a batch of copies.
  double sendMicros = 0;

  [[nodiscard]] double signalTo(size_t peers) const {
    return signalMicros + (static_cast<double>(peers) * signalPerPeerMicros);
  }
  [[nodiscard]] double waitFor(size_t peers) const {
    return waitMicros + (static_cast<double>(peers) * waitPerPeerMicros);
  }
};

/// Time that the enqueuing thread spends on one call into the driver or a library.
struct HostCosts {
  double gemmMicros = 0;
  double kernelMicros = 0;
  double attentionMicros = 0;
  double eventRecordMicros = 0;
  double eventWaitMicros = 0;
  double sendMicros = 0;
  double perCopyMicros = 0;
  double signalMicros = 0;
  double waitMicros = 0;
  double collectiveMicros = 0;
};

/// Copies into peers' memory.
struct PeerCopyCosts {
  /// Shared by all of one rank's outgoing copies.
  double gigabytesPerSecond = 0;
  /// Once for a batch of copies. It does not occupy the link.
  double latencyMicros = 0;
  /// For each copy of a batch.
  double perCopyMicros = 0;
  /// What the copy of a flag takes, beyond `SyncCosts`.
  double perFlagMicros = 0;
  /// If not, all rows move by NCCL.
  bool isAvailable = true;
};

/// What the GPU reaches over whole training steps, which only the advisor reads.
struct TrainingRates {
  /// The share of `GemmCosts::teraflops` that it holds under a long load, at its power limit.
  double sustainedShare = 1;
  /// An FP8 GEMM's rate over a 16-bit one's; 0 if it has no FP8.
  double fp8Speedup = 0;
  /// The same for FP4.
  double fp4Speedup = 0;
  /// Each way between a GPU and its CPU's memory, while all the GPUs of a host copy.
  double hostGigabytesPerSecond = 25;
  /// Attention's rate as a share of the sustained one: with kernels written for this GPU, and with
  /// those that use only Ampere's instructions.
  double tunedAttention = 0.67;
  double portableAttention = 0.67;
};

struct Cluster {
  /// What it was loaded by: a built-in name or a path.
  std::string name;
  int64_t multiprocessors = 0;
  int64_t memoryBytes = 0;
  double memoryGigabytesPerSecond = 0;
  GemmCosts gemm;
  FusedCosts fused;
  DirectCosts direct;
  KernelCosts kernel;
  AttentionCosts attention;
  TrainingRates training;
  SyncCosts sync;
  HostCosts host;
  PeerCopyCosts peerCopy;
  /// Its link within a node has the rate and the latency of `peerCopy`.
  network::Topology topology;
  /// Multiplies the speed of every link.
  double linkScale = 1;
  Doubt doubt;

  /// With the doubt about its link come true.
  [[nodiscard]] Cluster withHarshLink() const;

  /// Whether a group of `ranks` has NCCL as its only transport.
  [[nodiscard]] bool isOverNccl(int64_t ranks) const {
    return !peerCopy.isAvailable || ranks > topology.gpusPerNode;
  }
  /// What the driver, the CUDA context and the libraries' code leave of the nominal memory.
  int64_t usableBytes() const { return memoryBytes - (memoryBytes / 40); }
};

/// Loads a built-in profile, also by a short name such as "H100", or a YAML file. Either may be
/// followed by links that replace its own, as in "h100-sxm+pcie+nccl"; see FoundLinks.h.
llvm::Expected<Cluster> loadCluster(llvm::StringRef nameOrPath);

/// Reads a profile from YAML text. `origin` becomes its name, and appears in messages.
llvm::Expected<Cluster> parseCluster(llvm::StringRef yaml, llvm::StringRef origin);

std::vector<std::string> builtinClusterNames();

/// The built-in profile for a GPU as its driver names it. Empty if there is none.
llvm::StringRef builtinProfileFor(llvm::StringRef gpu);

/// The YAML of the profile that `base` was loaded from, with `topology` in place of its links and
/// its link scale. Throws `Error` if that file can no longer be read.
std::string profileWithTopology(const Cluster &base, const network::Topology &topology);

} // namespace tpo
