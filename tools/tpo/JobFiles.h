// The files that `advise` and `search` write besides their report.
#pragma once

#include "JobOptions.h"

namespace tpo {

/// Collects files, so that none is written until all could be made and none has a bad path.
class JobFiles {
public:
  explicit JobFiles(const JobOptions &inputs) : inputs(inputs) {}

  /// Does nothing unless `path` was given.
  void add(const TextOption &path, llvm::function_ref<std::string()> make);
  void write() const;

private:
  const JobOptions &inputs;
  std::vector<std::pair<std::string, std::string>> files;
};

/// The flags that ask for a recipe in Megatron's terms.
class MegatronOutputs {
public:
  explicit MegatronOutputs(llvm::cl::SubCommand &command);

  [[nodiscard]] bool isWanted() const { return !flagsPath.empty() || !configPath.empty(); }
  /// Notes in `request` where the flags differ from the prediction.
  void addTo(JobFiles &files, advisor::JobRequest &request, const advisor::Recipe &recipe) const;

private:
  TextOption flagsPath, configPath;
};

} // namespace tpo
