// Reads a job from Megatron-LM's arguments, and writes a recipe as such arguments.
#pragma once

#include "tpo/Advisor/Job.h"

#include <string_view>

namespace tpo::advisor {

struct MegatronJob {
  /// Empty if the arguments lack the model's main sizes, or the caller knows the model.
  std::optional<ModelSpec> model;
  /// With Megatron's default for whatever the arguments leave out.
  Recipe recipe;
  std::optional<int64_t> gpus;
  std::optional<int64_t> gpusPerNode;
  std::optional<int64_t> sequenceTokens;
  bool hasMicroBatch = false;
  bool hasGlobalBatch = false;
  /// What may change the answer and is not in it, mostly as "--flag value", in the text's order.
  std::vector<std::string> notModelled;
};

/// `text` is an argument list, a launch script or a YAML map of flags. Nothing in it is run. Given
/// a `model`, sizes in the text that contradict it are listed as not modelled. Throws `Error`, with
/// the line, on a value that is wrong or that only running the script would give.
MegatronJob readMegatronArgs(std::string_view text, const ModelSpec *model = nullptr);

/// The same for a file, or for "-" standard input. Its model is named after the file.
MegatronJob loadMegatronArgs(const std::string &path, const ModelSpec *model = nullptr);

/// The recipe's layout, batch, precision and overlap, one flag a line, below a comment on how to
/// launch it. With userbuffers they name `overlapConfigPath`, unless that is empty. Throws `Error`
/// if Megatron cannot run the job.
std::string writeMegatronFlags(const Job &job, const Recipe &recipe,
                               std::string_view overlapConfigPath = "");

/// Where the job that those flags start is not the one that was predicted, as sentences.
std::vector<std::string> listMegatronDifferences(const Job &job, const Recipe &recipe,
                                                 std::string_view overlapConfigPath = "");

/// Throws `Error` if Megatron's training script cannot run the job.
void requireMegatronJob(const Job &job, const Recipe &recipe);

/// A `tp_comm_overlap_cfg` file for the recipe's shapes, with its switches in a comment. Throws
/// `Error` if the recipe cannot use userbuffers.
std::string writeOverlapConfig(const Job &job, const Recipe &recipe);

} // namespace tpo::advisor
