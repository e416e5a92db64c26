// What tpo-profile measures. Nothing here needs CUDA, so the fit can be tested without a GPU.
#pragma once

#include "plan/GemmChoice.h"

#include <map>
#include <vector>

namespace tpo::profile {

constexpr int multiGemmBlocks = 4;

/// In bf16.
struct GemmSample {
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t depth = 0;
  double micros = 0;
  /// What the host spent enqueuing.
  double hostMicros = 0;
};

/// One range of rows, with a time for each of its trials.
struct AlgorithmSamples {
  plan::GemmChoice range;
  std::vector<double> firstChoiceMicros;
  std::map<std::string, std::vector<double>> microsByAlgorithm;
};

/// An operation whose time grows in a straight line with its size, in bytes or in peers.
struct SizedSample {
  double size = 0;
  double micros = 0;
  double hostMicros = 0;
};

struct Gpu {
  std::string name;
  int64_t multiprocessors = 0;
  int64_t memoryBytes = 0;
  /// Nominal. 0 if the driver does not say.
  double memoryGigabytesPerSecond = 0;
};

struct Measurements {
  Gpu gpu;
  std::vector<GemmSample> gemms;
  /// Both are empty without a Hopper GPU. A multi-GEMM sample is a gated MLP, in `multiGemmBlocks`
  /// blocks of rows: the sample's GEMM, and one that leads back from half its columns.
  std::vector<GemmSample> fusedGemms;
  std::vector<GemmSample> multiGemms;
  /// Such MLPs as library calls and a row kernel, at the clock that a model's mix of the two holds.
  std::vector<GemmSample> mlps;
  std::vector<AlgorithmSamples> algorithms;
  /// By the bytes read and written.
  std::vector<SizedSample> rowKernels;
  /// By the peers in one batch.
  std::vector<SizedSample> signals;
  std::vector<SizedSample> waits;
  std::vector<SizedSample> sends;
  /// One edge between lanes. The host's time covers both the record and the wait.
  double eventMicros = 0;
  double eventHostMicros = 0;
  /// By bytes. Empty without a second GPU that the first can write to.
  std::vector<SizedSample> peerCopies;
};

} // namespace tpo::profile
