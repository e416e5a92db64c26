#include "harness/Lengths.h"

#include "harness/Text.h"
#include "plan/Error.h"

#include <array>
#include <cctype>
#include <charconv>
#include <utility>

namespace tpo::harness {
namespace {

/// `describePlace` is called only for a message.
template <typename DescribePlace>
int64_t parseCount(std::string_view text, const DescribePlace &describePlace,
                   std::string_view remedy) {
  std::string_view digits = text;
  // Data frames write whole numbers this way. "1.000" may mean a thousand, and stays an error.
  if (digits.ends_with(".0"))
    digits.remove_suffix(2);
  int64_t count = 0;
  const auto [end, status] = std::from_chars(digits.begin(), digits.end(), count);
  const auto failure = [&](const auto &...cause) {
    return Error(ErrorKind::InvalidArgument, describePlace(), ": ", quote(text), " is ", cause...,
                 "; ", remedy);
  };
  if (status == std::errc::invalid_argument || end != digits.end())
    throw failure("not a whole number");
  if (digits.starts_with('-'))
    throw failure("negative");
  if (status != std::errc() || count > maxCount)
    throw failure("over the limit of ", maxCount);
  return count;
}

/// What spreadsheets and data frames write in place of a number, such as NaN or #REF!.
bool isMissingValue(std::string_view cell) {
  std::string word(cell);
  std::ranges::transform(word, word.begin(),
                         [](unsigned char letter) { return std::tolower(letter); });
  constexpr std::array words{"nan", "na", "n/a", "#n/a", "null", "none", "inf", "infinity"};
  return std::ranges::find(words, word) != words.end() ||
         (word.starts_with('#') && (word.ends_with('!') || word.ends_with('?')));
}

/// Mostly digits, or digits among letters that look like them, such as x12 or lO0.
bool isMistypedNumber(std::string_view cell) {
  const auto digits =
      std::ranges::count_if(cell, [](unsigned char next) { return std::isdigit(next); });
  return digits > 0 && (2 * digits >= std::ssize(cell) ||
                        cell.find_first_not_of("0123456789OoIl") == std::string_view::npos);
}

/// A header starts with a word. Anything else may be a mistyped length, and must not be skipped.
bool isHeader(std::string_view line) {
  if (isMissingValue(line) || isMistypedNumber(line))
    return false;
  const auto first = static_cast<unsigned char>(line.front());
  const bool hasDigit = line.find_first_of("0123456789") != std::string_view::npos;
  return std::isalpha(first) || first == '_' || first == '#' || (first >= 0x80 && !hasDigit);
}

} // namespace

std::vector<int64_t> parseCounts(std::string_view text, std::string_view flag) {
  std::vector<int64_t> counts;
  for (size_t begin = 0; begin <= text.size();) {
    const size_t end = std::min(text.find(',', begin), text.size());
    counts.push_back(parseCount(
        trim(text.substr(begin, end - begin)), [&] { return flag; },
        "give counts separated by commas, such as 7,300,41"));
    begin = end + 1;
  }
  return counts;
}

LengthsFile parseLengths(std::string_view text, const std::string &path) {
  LengthsFile file{concat("lengths file '", path, "'"), {}};
  bool mayBeHeader = true;
  for (int64_t line = 1; !text.empty(); ++line) {
    // Spreadsheets quote cells, and pad rows with empty ones.
    const std::string_view cell = trim(takeLine(text), " \t\",;");
    if (isBlankOrComment(cell))
      continue;
    if (std::exchange(mayBeHeader, false) && isHeader(cell))
      continue;
    const auto place = [&] { return concat(file.title, ", line ", line); };
    file.entries.push_back({parseCount(cell, place, "write one token count on each line"), line});
  }
  if (file.entries.empty())
    throw Error(ErrorKind::InvalidArgument, file.title,
                " holds no lengths; write one token count on each line");
  return file;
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
