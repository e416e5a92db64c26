#include "Command.h"

#include "tpo/Import/Overwrite.h"

#include "llvm/ADT/StringExtras.h"

namespace tpo {
namespace {

std::string flagOf(const TextOption &option) {
  return (option.ArgStr.size() == 1 ? "-" : "--") + option.ArgStr.str();
}

int64_t parseItem(const TextOption &option, llvm::StringRef text, int64_t least, int64_t most) {
  int64_t value = 0;
  if (llvm::to_integer(text.trim(), value, 10) && value >= least && value <= most)
    return value;
  // `largestCount` is not the real limit, so it is quoted only to one who passed it.
  const bool isHuge = text.size() > 1 && llvm::all_of(text, llvm::isDigit);
  refuse(flagOf(option), " cannot be '", text.str(), "'; give a whole number from ", least,
         most != largestCount || isHuge ? concat(" to ", most) : "");
}

} // namespace

int64_t parseCount(const TextOption &option, int64_t least, int64_t most) {
  return parseItem(option, option, least, most);
}

std::vector<int64_t> parseCounts(const TextOption &option, int64_t least, int64_t most) {
  std::vector<int64_t> values;
  for (const llvm::StringRef item : llvm::split(option, ','))
    values.push_back(parseItem(option, item, least, most));
  return values;
}

void requireOneOf(const TextOption &option, llvm::ArrayRef<const char *> values) {
  if (!llvm::is_contained(values, option.getValue()))
    refuse(flagOf(option), " cannot be '", option.getValue(), "'; use one of ",
           llvm::join(values, ", "));
}

void requireDistinct(const TextOption &output, llvm::StringRef input) {
  if (output == "-")
    refuse(flagOf(output), " cannot be '-'; give a file's path");
  refuseOverwrite(flagOf(output), output, input);
}

Cluster requireCluster(llvm::StringRef nameOrPath) {
  llvm::Expected<Cluster> cluster = loadCluster(nameOrPath);
  if (!cluster)
    refuse(llvm::toString(cluster.takeError()));
  return std::move(*cluster);
}

} // namespace tpo
