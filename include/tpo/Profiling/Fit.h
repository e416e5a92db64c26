#pragma once

#include "tpo/Profiling/Measurements.h"
#include "tpo/Simulator/Cluster.h"

namespace tpo::profile {

/// `base`, with every figure that the measurements bear on fitted to them.
Cluster fitCluster(const Cluster &base, const Measurements &measured);

/// What the simulator expects of a sample.
double predictGemm(const Cluster &cluster, const GemmSample &sample);
double predictFusedGemm(const Cluster &cluster, const GemmSample &sample);
double predictMlp(const Cluster &cluster, const GemmSample &sample);
double predictMultiGemm(const Cluster &cluster, const GemmSample &sample);
double predictRowKernel(const Cluster &cluster, const SizedSample &sample);
double predictPeerCopy(const Cluster &cluster, const SizedSample &sample);

} // namespace tpo::profile
