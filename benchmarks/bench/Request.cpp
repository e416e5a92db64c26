#include "bench/Benchmarks.h"
#include "harness/files/Lengths.h"
#include "support/Error.h"
#include "support/Files.h"

namespace tpo::bench {

std::vector<int64_t> lengthsFor(const Request &request, int64_t tokens) {
  std::vector<harness::LengthsFile::Entry> entries{{request.sequenceLength}};
  if (const std::string &path = request.lengthsFile; !path.empty())
    entries = harness::parseLengths(
                  readTextFile(path, harness::maxLengthsFileBytes, "lengths file"), path)
                  .entries;
  if (std::ranges::none_of(entries, [](const auto &entry) { return entry.length > 0; }))
    throw Error(ErrorKind::InvalidArgument, request.lengthsFile, " has no tokens");
  std::vector<int64_t> lengths;
  for (size_t index = 0; tokens > 0; tokens -= lengths.back(), ++index)
    lengths.push_back(std::min(tokens, entries[index % entries.size()].length));
  return lengths;
}

} // namespace tpo::bench
