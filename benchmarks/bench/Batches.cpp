#include "bench/ranks/PacedLink.h"
#include "harness/files/Lengths.h"
#include "support/Files.h"

#include <numeric>

namespace tpo::bench {
namespace {

/// A file packs into thousands of batches. They are ranked by size and cut into this many equal
/// classes, and the mean size of a class stands for it.
constexpr int64_t maxClasses = 12;

std::vector<int64_t> batchSizes(const std::string &path, int64_t capacity) {
  const harness::LengthsFile file =
      harness::parseLengths(readTextFile(path, harness::maxLengthsFileBytes, "lengths file"), path);
  std::vector<int64_t> sizes;
  for (const harness::Batch &batch :
       harness::packLengths(file, capacity, harness::maxCount, /*truncate=*/true))
    sizes.push_back(batch.tokens());
  std::ranges::sort(sizes);
  return sizes;
}

} // namespace

Json timePackedBatches(const Request &request) {
  const auto backend = harness::createBackend(TPO_DEVICE_CUDA);
  PacedLink link(*backend, request.cluster);
  const MirroredRanks ranks = link.connect(request.plans);
  MirroredRank &rank = *ranks.begin()->second;
  const int64_t capacity = rank.region->maxTokens;
  const std::vector<int64_t> sizes = batchSizes(request.lengthsFile, capacity);

  rank.prepare({capacity});
  Stopwatch stopwatch(static_cast<cudaStream_t>(backend->stream()));
  const auto add = [&](const std::string &name, int64_t tokens) {
    stopwatch.add(name, [&rank, tokens] { rank.launch(tokens); }, PacedLink::callsPerLaunch);
  };
  add("capacity", capacity);
  Json classes = Json::array();
  const int64_t count = std::min(maxClasses, std::ssize(sizes));
  for (int64_t index = 0; index < count; ++index) {
    const auto first = sizes.begin() + (index * std::ssize(sizes) / count);
    const auto last = sizes.begin() + ((index + 1) * std::ssize(sizes) / count);
    const int64_t tokens = std::reduce(first, last) / (last - first);
    classes.push_back({{"batches", last - first}, {"tokens", tokens}});
    add(std::to_string(index), tokens);
  }

  const auto times = link.run(stopwatch, request.rounds);
  for (int64_t index = 0; index < count; ++index)
    classes[index]["us"] = times.at(std::to_string(index)).micros;
  Json row = {
      {"capacity", capacity}, {"capacity_us", times.at("capacity").micros}, {"classes", classes}};
  row.update(link.rates());
  return row;
}

} // namespace tpo::bench
