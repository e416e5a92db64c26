// The forms in which people save lengths: a column of a table, a list, or NumPy's own file.
#include "harness/files/Lengths.h"

#include "harness/files/Text.h"
#include "support/Error.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cmath>
#include <cstring>

namespace tpo::harness {
namespace {

using Cells = std::vector<std::string_view>;

std::string inLowerCase(std::string_view text) {
  std::string lower(text);
  std::ranges::transform(lower, lower.begin(),
                         [](unsigned char letter) { return std::tolower(letter); });
  return lower;
}

bool holds(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

/// What spreadsheets and data frames write in place of a number, such as NaN or #REF!.
bool isMissingValue(std::string_view cell) {
  const std::string word = inLowerCase(cell);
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

/// A heading starts with a word. Anything else may be a mistyped length, and must not be skipped.
bool isHeading(std::string_view cell) {
  if (cell.empty() || isMissingValue(cell) || isMistypedNumber(cell))
    return false;
  const auto first = static_cast<unsigned char>(cell.front());
  const bool hasDigit = cell.find_first_of("0123456789") != std::string_view::npos;
  return std::isalpha(first) || first == '_' || first == '#' || (first >= 0x80 && !hasDigit);
}

/// The heading of a column that only counts or names the rows.
bool namesIndex(std::string_view heading) {
  const std::string name = inLowerCase(heading);
  return name == "index" || name == "idx" || name == "id" || name.ends_with("_id");
}

bool isNumber(std::string_view cell) {
  double value = 0;
  const auto [end, status] = std::from_chars(cell.begin(), cell.end(), value);
  return status == std::errc() && end == cell.end() && std::isfinite(value);
}

/// Takes a record of CSV off `text`: a line, or several where a quoted cell holds line breaks.
std::string_view takeRecord(std::string_view &text, int64_t &line) {
  const char *const start = text.data();
  std::string_view last = takeLine(text);
  ++line;
  const bool isComment = isBlankOrComment(trim(last));
  for (auto quotes = std::ranges::count(last, '"'); !isComment && quotes % 2 == 1 && !text.empty();
       ++line) {
    last = takeLine(text);
    quotes += std::ranges::count(last, '"');
  }
  return {start, last.data() + last.size()};
}

/// Less the empty cells with which spreadsheets pad a row.
Cells splitRecord(std::string_view record, std::string_view separators) {
  Cells cells;
  bool isQuoted = false;
  for (size_t start = 0, end = 0; end <= record.size(); ++end) {
    if (end < record.size() && (isQuoted || !holds(separators, record.substr(end, 1)))) {
      isQuoted ^= record[end] == '"';
      continue;
    }
    cells.push_back(trim(record.substr(start, end - start), " \t\""));
    start = end + 1;
  }
  while (!cells.empty() && cells.back().empty())
    cells.pop_back();
  return cells;
}

class LengthsReader {
public:
  LengthsReader(const std::string &path, const LengthsColumn &wanted)
      : file{concat("lengths file '", path, "'"), {}}, wanted(wanted) {}

  LengthsFile read(std::string_view text) && {
    const std::string_view start = trim(text, " \t\r\n");
    if (text.starts_with("\x93NUMPY"))
      readArray(text);
    else if (start.starts_with('[') || start.starts_with("array([") ||
             start.starts_with("tensor(["))
      readList(text);
    else
      readTable(text);
    if (file.entries.empty())
      refuse(" holds no lengths; write one token count on each line");
    if (!wanted.name.empty() && !hasFoundColumn)
      refuse(" has no header with a column ", quote(wanted.name), "; leave out ", wanted.flag);
    return std::move(file);
  }

private:
  template <typename... Pieces>
  [[noreturn]] void refuse(const Pieces &...pieces) const {
    throw Error(ErrorKind::InvalidArgument, file.title, pieces...);
  }

  void add(std::string_view cell, int64_t line, std::string_view remedy) {
    file.entries.push_back(
        {parseCount(cell, [&] { return concat(file.title, ", line ", line); }, remedy), line});
  }

  /// What numpy.save writes for a vector of whole numbers. An element's place stands for its line.
  void readArray(std::string_view bytes) {
    const size_t headerEnd = bytes.find('\n', 10);
    const std::string_view header = bytes.substr(0, headerEnd);
    size_t width = 0;
    for (const size_t each : {2, 4, 8})
      width = holds(header, concat("'<i", each, "'")) || holds(header, concat("'<u", each, "'"))
                  ? each
                  : width;
    const std::string_view data = bytes.substr(std::min(headerEnd, bytes.size() - 1) + 1);
    if (width == 0 || data.size() % width != 0 ||
        !holds(header, concat("(", data.size() / width, ",)")))
      refuse(" is not a whole vector of integers; save one, as with numpy.save(path, "
             "lengths.astype(int).ravel())");
    const int unused = holds(header, "'<i") ? 64 - (8 * static_cast<int>(width)) : 0;
    for (size_t at = 0; at < data.size(); at += width) {
      uint64_t bits = 0;
      std::memcpy(&bits, &data[at], width);
      add(std::to_string(static_cast<int64_t>(bits << unused) >> unused),
          std::ssize(file.entries) + 1, "save token counts");
    }
  }

  /// A JSON array, or a list or an array as Python prints it.
  void readList(std::string_view text) {
    constexpr std::string_view remedy = "give one flat list of all the token counts";
    bool isOpen = false;
    for (int64_t line = 1; !text.empty(); ++line) {
      std::string_view rest = takeLine(text);
      if (!isOpen && holds(rest, "[")) {
        rest.remove_prefix(rest.find('[') + 1);
        isOpen = true;
      }
      const size_t end = rest.find(']');
      for (std::string_view cell : splitRecord(rest.substr(0, end), ", \t")) {
        if (cell.starts_with("np.") && cell.ends_with(')'))
          cell = trim(cell.substr(cell.find('(') + 1), ")");
        if (!cell.empty())
          add(cell, line, remedy);
      }
      if (end == std::string_view::npos)
        continue;
      if (holds(rest.substr(end), "[") || holds(text, "["))
        refuse(" holds several lists; ", remedy);
      return;
    }
    refuse(" opens a list and never closes it; check that the file is not cut off");
  }

  void readTable(std::string_view text) {
    Cells header;
    std::string_view separator = ",";
    std::optional<size_t> column;
    for (int64_t lines = 0; !text.empty();) {
      const int64_t line = lines + 1;
      const std::string_view record = takeRecord(text, lines);
      const std::string_view whole = trim(record, " \t\",;");
      if (isBlankOrComment(whole))
        continue;
      if (file.entries.empty() && takesAsHeader(record, text, header, separator))
        continue;
      // Without a header, "1,024" could be one number or two.
      if (header.size() < 2) {
        hasFoundColumn = !header.empty() && header.front() == wanted.name;
        if (!header.empty() && !hasFoundColumn && namesIndex(header.front()))
          refuse(" has only the column ", quote(header.front()),
                 ", which numbers its rows; save the token counts in a column called 'length'");
        const bool hasCells = whole.find_first_of(",;\t") != std::string_view::npos;
        add(whole, line,
            hasCells ? "write one token count on each line, or put a header over the columns"
                     : "write one token count on each line");
        continue;
      }
      const Cells cells = splitRecord(record, separator);
      if (!column)
        column = chooseColumn(header, cells);
      if (cells.size() > header.size())
        refuse(", line ", line, ": it has ", cells.size(), " cells, but the header has ",
               header.size(), "; quote the cells that hold a separator");
      if (inLowerCase(cells.front()) == "total")
        refuse(", line ", line, ": a total is not a length; remove that row");
      add(*column < cells.size() ? cells[*column] : "", line,
          concat("give a token count under ", quote(header[*column])));
    }
  }

  /// The last of the rows of words before the numbers is the header. Those above it are titles.
  static bool takesAsHeader(std::string_view record, std::string_view after, Cells &header,
                            std::string_view &separator) {
    std::string_view likeliest = ",";
    for (const std::string_view each : {";", "\t"})
      if (splitRecord(record, each).size() > splitRecord(record, likeliest).size())
        likeliest = each;
    Cells cells = splitRecord(record, likeliest);
    // pandas heads a series that has no name so.
    const bool isUnnamed = record == ",0" && after.starts_with("0,");
    const bool isAllWords = std::ranges::all_of(
        cells, [](std::string_view cell) { return cell.empty() || isHeading(cell); });
    const auto countWords = [](const Cells &row) { return std::ranges::count_if(row, isHeading); };
    // Under a header of several columns, a row of words is one that has lost its number.
    if (!isUnnamed &&
        (!isAllWords || (header.size() > 1 && countWords(cells) <= countWords(header))))
      return false;
    header = std::move(cells);
    separator = likeliest;
    return true;
  }

  size_t chooseColumn(const Cells &header, const Cells &firstRow) {
    // The columns by how surely they are meant.
    std::array<std::vector<size_t>, 3> ranks;
    for (size_t index = 0; index < header.size(); ++index) {
      const std::string name = inLowerCase(header[index]);
      const bool isIndex = name.empty() || name.starts_with("unnamed") || namesIndex(name);
      if (wanted.name.empty() ? name == "length" || name == "lengths"
                              : header[index] == wanted.name)
        ranks[0].push_back(index);
      else if (!wanted.name.empty() || isIndex)
        continue;
      else if (name.starts_with("len") || holds(name, "_len") || holds(name, "seqlen") ||
               holds(name, "length") || holds(name, "tokens"))
        ranks[1].push_back(index);
      else if (index < firstRow.size() && isNumber(firstRow[index]))
        ranks[2].push_back(index);
    }
    hasFoundColumn = true;
    const auto *const best =
        std::ranges::find_if(ranks, [](const auto &rank) { return !rank.empty(); });
    if (best != ranks.end() && best->size() == 1)
      return best->front();
    std::string names;
    for (const std::string_view name : header)
      names += (names.empty() ? "" : ", ") + quote(name);
    refuse(" has the columns ", names, "; ",
           wanted.flag.empty() ? "call the one with the token counts 'length'"
                               : concat("name the one with the token counts by ", wanted.flag));
  }

  LengthsFile file;
  const LengthsColumn &wanted;
  bool hasFoundColumn = false;
};

} // namespace

LengthsFile parseLengths(std::string_view text, const std::string &path,
                         const LengthsColumn &column) {
  return LengthsReader(path, column).read(text);
}

} // namespace tpo::harness
