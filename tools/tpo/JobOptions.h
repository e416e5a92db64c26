// The flags with which `advise` and `search` describe a job.
#pragma once

#include "LinkOptions.h"
#include "tpo/Advisor/Megatron.h"
#include "tpo/Advisor/Request.h"
#include "tpo/Advisor/Search.h"

namespace tpo {

class JobOptions {
public:
  explicit JobOptions(llvm::cl::SubCommand &in);

  /// A search may leave out the micro-batch. The recipe may still be unsupported.
  [[nodiscard]] advisor::JobRequest read(bool isSearch) const;
  /// A search keeps the settings that were given.
  [[nodiscard]] advisor::SearchSpace searchSpace() const;
  /// Refuses to write `output` over any file that describes the job.
  void protectInputs(const TextOption &output) const;

private:
  /// The model, and whatever else --megatron-args gives.
  [[nodiscard]] advisor::MegatronJob readModel() const;
  [[nodiscard]] advisor::MegatronOverrides readOverrides() const;
  /// `hostGpus` is how many a script starts on each host.
  void readCluster(advisor::Job &job, std::optional<int64_t> hostGpus) const;
  void assumeDefaults(advisor::Job &job, bool isSearch) const;
  void readRecipe(advisor::Recipe &recipe) const;
  void readStages(advisor::Recipe &recipe) const;
  void readOverlap(advisor::Recipe &recipe) const;
  void readTuning(advisor::Recipe &recipe) const;
  void forgetPastedLayout(advisor::Recipe &recipe) const;
  void readLengths(advisor::JobRequest &request) const;
  void refuseTrainingFlags() const;

  TextOption model, megatronArgs, cluster, gpus, gpusPerNode, stack, mode;
  TextOption sequence, microBatch, globalBatch, lengthsFile, packing, totalTokens;
  TextOption tp, pp, vpp, cp, ep, expertTp, firstStageLayers, lastStageLayers;
  TextOption sharding, recompute, precision, gradients, sequenceParallel, contextExchange;
  TextOption overlap, dpOverlap, ppOverlap, epOverlap;
  TextOption chunkLayers, microBatchGroup, recomputeModules, recomputeLayers;
  TextOption fp8Recipe, fp8Parameters, moments, attention, cudaGraphs, mtpLayers, weights;
  TextOption loraRank, loraTargets, optimizerOffload, offloadModules, offloadLayers;
  TextOption megatronFlags, scriptArgs, lengthsColumn;
  LinkOptions links;
  llvm::cl::SubCommand &command;
};

} // namespace tpo
