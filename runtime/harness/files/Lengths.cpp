#include "harness/files/Lengths.h"

#include "harness/files/Text.h"
#include "support/Count.h"
#include "support/Error.h"

#include <charconv>
#include <cmath>

namespace tpo::harness {

int64_t parseCount(std::string_view text, const std::function<std::string()> &describePlace,
                   std::string_view remedy) {
  const auto failure = [&](const auto &...cause) {
    return Error(ErrorKind::InvalidArgument, describePlace(), ": ", quote(text), " is ", cause...,
                 "; ", remedy);
  };
  double count = 0;
  const auto [end, status] = std::from_chars(text.begin(), text.end(), count);
  // "1.000" may mean a thousand.
  const bool mayBeGrouped = text.size() <= 7 && text.ends_with(".000");
  if (status != std::errc() || end != text.end() || !std::isfinite(count) ||
      count != std::floor(count) || mayBeGrouped)
    throw failure("not a whole number");
  if (text.starts_with('-'))
    throw failure("negative");
  if (count > static_cast<double>(maxCount))
    throw failure("over the limit of ", maxCount);
  return static_cast<int64_t>(count);
}

std::vector<int64_t> parseCounts(std::string_view text, std::string_view flag) {
  std::vector<int64_t> counts;
  for (size_t begin = 0; begin <= text.size();) {
    const size_t end = std::min(text.find(',', begin), text.size());
    const std::string_view item = trim(text.substr(begin, end - begin));
    if (const std::optional<int64_t> count = readCount(item); count && *count <= maxCount)
      counts.push_back(*count);
    else
      counts.push_back(parseCount(
          item, [&] { return std::string(flag); },
          "give counts separated by commas, such as 7,300,41"));
    begin = end + 1;
  }
  return counts;
}

std::vector<Batch> packLengths(const LengthsFile &file, int64_t capacity, int64_t maxBatches,
                               bool truncate) {
  std::vector<Batch> batches;
  int64_t tokens = 0;
  for (const LengthsFile::Entry &entry : file.entries) {
    const int64_t length = std::min(entry.length, capacity);
    if (batches.empty() || tokens + length > capacity) {
      if (std::ssize(batches) == maxBatches)
        break;
      batches.emplace_back();
      tokens = 0;
    }
    if (length < entry.length && !truncate)
      throw Error(ErrorKind::InvalidArgument, file.title, ", line ", entry.line, ": a sequence of ",
                  entry.length, " tokens is over the plan's capacity of ", capacity,
                  "; pass --truncate, or compile with a larger --max-tokens");
    batches.back().lengths.push_back(length);
    tokens += length;
  }
  return batches;
}

} // namespace tpo::harness
