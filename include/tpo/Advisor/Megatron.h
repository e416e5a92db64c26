// Reads a job from Megatron-LM's arguments, and writes a recipe as such arguments.
#pragma once

#include "tpo/Advisor/Job.h"

#include <map>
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
  /// The built-in stack of the framework that the text is for; empty for Megatron-LM itself.
  std::string stack;
  /// As in `Job`.
  std::vector<std::string> assumptions;
  std::vector<Unmodelled> unmodelled;
};

/// What the user says besides the text. It answers for values that the text leaves unknown.
struct MegatronOverrides {
  /// The names of tpo's own flags that were given, such as "tp". The caller applies them; a number
  /// is here for those in terms of which other flags are read.
  std::map<std::string, std::optional<int64_t>> given;
  /// Megatron's flags, which count as the last ones.
  std::string flags;
  /// The variables and then the arguments that a script is started with, as in "TP=4 7B bf16".
  std::string scriptArguments;
};

/// `text` is a launch script, an argument list, a config or the table that Megatron prints. Nothing
/// in it is run. Given a `model`, sizes in the text that contradict it are listed as not modelled.
/// Throws `Error`, with the line, on a value that is wrong or that only running the script would
/// give.
MegatronJob readMegatronArgs(std::string_view text, const ModelSpec *model = nullptr,
                             const MegatronOverrides &overrides = {});

/// The same for a file, or for "-" standard input. A model given by its sizes is named after the
/// file.
MegatronJob loadMegatronArgs(const std::string &path, const ModelSpec *model = nullptr,
                             const MegatronOverrides &overrides = {});

/// The recipe's layout, batch, precision and overlap, one flag a line, below a comment on how to
/// launch it. With userbuffers they name `overlapConfigPath`, unless that is empty. Throws `Error`
/// if Megatron cannot run the job.
std::string writeMegatronFlags(const Job &job, const Recipe &recipe,
                               std::string_view overlapConfigPath = "");

/// Where the job that those flags start is not the one that was predicted, as sentences.
std::vector<std::string> listMegatronDifferences(const Job &job, const Recipe &recipe,
                                                 std::string_view overlapConfigPath = "");

/// Why Megatron would refuse a recipe that is otherwise supported, with a way out; empty if it
/// would not.
std::string whyMegatronRejects(const Job &job, const Recipe &recipe);

/// Throws `Error` if Megatron's training script cannot run the job.
void requireMegatronJob(const Job &job, const Recipe &recipe);

/// A `tp_comm_overlap_cfg` file for the recipe's shapes, with its switches in a comment. Throws
/// `Error` if the recipe cannot use userbuffers.
std::string writeOverlapConfig(const Job &job, const Recipe &recipe);

} // namespace tpo::advisor
