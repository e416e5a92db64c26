// Turns what a user typed or saved into batches.
#pragma once

#include "harness/Batch.h"

#include <functional>
#include <string_view>

namespace tpo::harness {

/// Room for over ten million lengths.
constexpr int64_t maxLengthsFileBytes = int64_t{64} << 20;
/// No count may be larger, so that no sum of them overflows.
constexpr int64_t maxCount = int64_t{1} << 31;

/// Reads a whole number, also as NumPy writes a float. `describePlace` is called only for a
/// message.
int64_t parseCount(std::string_view text, const std::function<std::string()> &describePlace,
                   std::string_view remedy);

/// Reads "7,300,41". Messages name `flag`.
std::vector<int64_t> parseCounts(std::string_view text, std::string_view flag);

struct LengthsFile {
  struct Entry {
    int64_t length = 0;
    int64_t line = 0;
  };

  /// What messages call it.
  std::string title;
  std::vector<Entry> entries;
};

/// Where a table has several columns that could hold the lengths.
struct LengthsColumn {
  std::string name;
  /// The flag that gives the name, for messages; empty if the program has none.
  std::string flag;
};

/// Reads one length a line, a column of a CSV file, a JSON or Python list, or a .npy file. Skips
/// blank lines, lines that start with "# ", titles and the header.
LengthsFile parseLengths(std::string_view text, const std::string &path,
                         const LengthsColumn &column = {});

/// Packs lengths, in order, into at most `maxBatches` batches of at most `capacity` tokens. A
/// longer sequence is cut to the capacity if `truncate` is set, and refused if not.
std::vector<Batch> packLengths(const LengthsFile &file, int64_t capacity, int64_t maxBatches,
                               bool truncate);

} // namespace tpo::harness
