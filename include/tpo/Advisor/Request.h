// Completes the job that a user has described. The functions throw `Error`.
#pragma once

#include "tpo/Advisor/Job.h"

namespace tpo::advisor {

struct JobRequest {
  Job job;
  /// As the flags and the script give it, before anything is dropped from the job's.
  Recipe asGiven;
  bool isFromScript = false;
  /// Nothing gave the global batch, so it follows the micro-batch.
  bool hasDefaultBatch = false;
  std::optional<double> totalTokens;
  /// What the job has that the prediction leaves out, as sentences.
  std::vector<std::string> notes;
};

/// Gives the job's cluster the links `links`, in nodes of `nodeGpus`. Without that, a node has the
/// `hostGpus` that a script starts or else the profile's, and in a rack whatever NVLink joins.
void placeOnLinks(Job &job, const network::Topology &links, std::optional<int64_t> hostGpus,
                  std::optional<int64_t> nodeGpus);

/// Reads the documents' lengths. `column` may be empty.
void loadLengths(JobRequest &request, const std::string &path, const std::string &column);

/// Refuses a recipe that cannot run, and turns off an overlap that the framework would.
void prepareAdvice(JobRequest &request);
void prepareSearch(JobRequest &request);

} // namespace tpo::advisor
