// The measurements of tpo-bench. benchmarks/gpu compiles the plans and gathers the results.
#pragma once

#include "tpo/Simulator/Cluster.h"

#include <map>
#include <nlohmann/json.hpp>

namespace tpo::bench {

using Json = nlohmann::ordered_json;

struct Request {
  /// Paths by strategy. One is "serial", unless packed batches are timed.
  std::map<std::string, std::string> plans;
  Cluster cluster;
  std::vector<int64_t> tokens;
  std::string lengthsFile;
  int rounds = 0;
  /// Of each sequence in a timed layer.
  int64_t sequenceLength = 0;
  /// For trials: how the peer link compares with the cluster's.
  std::string machine = "nominal";
};

/// The file's first sequences, or else those of the given length. The last is cut to fit.
std::vector<int64_t> lengthsFor(const Request &request, int64_t tokens);

/// A row for each token count, on a link that is paced to the cluster's. A training plan's row is
/// the forward and the backward together.
Json timePacedRegions(const Request &request);
/// The same for a whole layer, with two rows for each token count: one for each paced link.
Json timeWholeLayers(const Request &request);
/// The time that the `auto` plan takes to start, with its trial on the paced link, and a row for
/// each token count with a whole pass of every plan.
Json timeTrials(const Request &request);
/// One plan on the paced link: the batches that the lengths file packs into, and a full one.
Json timePackedBatches(const Request &request);
/// A row for each token count, with every message crossing PCIe. Throws if a result is wrong.
Json timePcieRegions(const Request &request);
/// Runs each whole plan over PCIe, and with all ranks real under random delays. Throws if a result
/// is not the serial plan's. A row for each plan and token count.
Json checkSchedules(const Request &request);
/// Each kernel of the region alone, beside the GPU's copy bandwidth.
Json timeKernels(const Request &request);
/// One rank's whole layer with no transfers, for each token count, and that layer's sizes.
Json timeLayers(const Request &request);
/// What the host spends enqueuing a layer, on the paced link, at token counts near each given one
/// that it has never seen.
Json timeHost(const Request &request);
/// One rank's decode step with no attention, for each token count, by the layer: the serial plan's
/// with no transfers, and every other's on both paced links.
Json timeDecodeSteps(const Request &request);
/// What events, signals and small copies cost, and what the host link achieves.
Json timeOverheads(int rounds);
/// The fused GEMM with its data ready, beside cuBLASLt, on the 24 standard shapes.
Json timeFusedGemms(int rounds);

} // namespace tpo::bench
