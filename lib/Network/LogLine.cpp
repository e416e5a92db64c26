#include "LogLine.h"

#include "support/Error.h"
#include "tpo/Network/Units.h"

#include <algorithm>
#include <charconv>
#include <cmath>

namespace tpo::network {
namespace {

constexpr size_t keptLineBytes = 4096;
/// Far more than a progress bar or a hole in a file takes; it stops the reading of a device.
constexpr size_t longestLineBytes = size_t{1} << 28;
constexpr size_t checkColumn = 3;

bool isDigit(char letter) { return letter >= '0' && letter <= '9'; }
bool isCount(std::string_view word) { return std::ranges::all_of(word, isDigit); }

std::optional<double> readFigure(std::string_view word) {
  if (word == "nan" || word == "-nan" || word == "inf")
    return INFINITY;
  return readNumber(word);
}

bool isFigure(std::string_view word) { return word == "N/A" || readFigure(word); }

bool isTypeName(std::string_view word) {
  for (const char *stem : {"float", "half", "double", "bfloat", "int", "uint", "char", "f8", "fp8"})
    if (word.starts_with(stem))
      return true;
  return false;
}

Words leadingFigures(Words words) {
  return {words.begin(), std::ranges::find_if_not(words, isFigure)};
}

/// A check that NCCL's next line has run into, as in "0node3". A host name may start with digits.
std::optional<double> readJoinedCheck(std::string_view word) {
  if (word.starts_with('0'))
    return 0;
  return readNumber({word.begin(), std::ranges::find_if_not(word, isDigit)});
}

/// Drops terminal control sequences, such as ESC [ 3 2 m.
class EscapeFilter {
public:
  bool keeps(char letter) {
    const State before = state;
    if (letter == '\x1b')
      state = State::Started;
    else if (state == State::Started && (letter == '[' || letter == '('))
      state = State::Inside;
    else if (state == State::Started || letter >= '@')
      state = State::Outside;
    return before == State::Outside && state == State::Outside;
  }

private:
  enum class State { Outside, Started, Inside };
  State state = State::Outside;
};

/// mpirun also writes its "[1,0]<stdout>:" between the parts of a row.
void blankTags(std::string &line) {
  constexpr std::string_view ending = "]<stdout>:";
  for (size_t end = line.find(ending); end != std::string::npos; end = line.find(ending, end + 1))
    if (const size_t start = line.rfind('[', end); start != std::string::npos)
      std::fill_n(&line[start], end + ending.size() - start, ' ');
}

} // namespace

void forEachLine(std::istream &log, const std::function<void(std::string_view)> &visit) {
  std::vector<char> block(1 << 16);
  std::string line;
  size_t lineBytes = 0;
  EscapeFilter filter;
  char previous = 0;
  while (log.read(block.data(), std::ssize(block)).gcount() > 0) {
    for (const char letter : std::span(block).first(log.gcount())) {
      ++lineBytes;
      if (letter == 0)
        continue;
      if (letter == '\r' || (letter == '\n' && previous != '\r')) {
        blankTags(line);
        visit(line);
        line.clear();
        lineBytes = 0;
        filter = {};
      } else if (letter != '\n' && filter.keeps(letter) && line.size() < keptLineBytes) {
        line += letter > ' ' && letter <= '~' ? letter : ' ';
      }
      previous = letter;
    }
    if (lineBytes > longestLineBytes)
      throw Error(ErrorKind::InvalidArgument, "it is not text; give the output of nccl-tests");
  }
  blankTags(line);
  visit(line);
}

void splitWords(std::string_view line, std::vector<std::string_view> &words) {
  words.clear();
  size_t start = 0;
  for (size_t end = 0; end <= line.size(); ++end) {
    const char letter = end < line.size() ? line[end] : ' ';
    if (letter != ' ' && letter != ':' && letter != ']' && letter != '>' && letter != '|')
      continue;
    if (end > start)
      words.push_back(line.substr(start, end - start));
    start = end + 1;
  }
}

std::optional<double> readNumber(std::string_view word) {
  double value = 0;
  const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), value);
  if (error != std::errc() || end != word.data() + word.size() || !std::isfinite(value))
    return std::nullopt;
  return value;
}

std::optional<Columns> Columns::read(Words words) {
  const auto has = [&](std::string_view name) {
    return std::ranges::find(words, name) != words.end();
  };
  const auto first = std::ranges::find(words, "algbw");
  if (first == words.end() || !has("size") || !has("busbw"))
    return std::nullopt;
  Columns columns{.hasRoot = has("root"), .countsWrongValues = !has("error")};
  const auto second = std::ranges::find(std::next(first), words.end(), "algbw");
  if (second == words.end())
    columns.placements = 1;
  else
    columns.width = std::max<size_t>(columns.width, second - first);
  return columns;
}

std::optional<Row> Row::read(Words words, const Columns &columns) {
  while (words.size() >= 3 && !(isCount(words[0]) && isCount(words[1]) && isTypeName(words[2])))
    words = words.subspan(1);
  if (words.size() < 3)
    return std::nullopt;
  Row row;
  row.columns = columns;
  row.bytes = readNumber(words[0]).value_or(0);
  row.isHalfPrecision = words[2] == "half" || words[2].ends_with("float16");
  words = words.subspan(3);

  for (const char *name : {"none", "sum", "prod", "max", "min", "avg", "mulsum"})
    if (!words.empty() && words[0].starts_with(name))
      row.reduction = words[0].starts_with("none") ? Reduction::None : Reduction::Some;
  if (row.reduction != Reduction::NoColumn)
    words = words.subspan(1);

  if (!words.empty() &&
      (words[0].starts_with("-1") ||
       columns.hasRoot.value_or(leadingFigures(words).size() == row.wantedFigures() + 1))) {
    row.isRooted = !words[0].starts_with('-');
    words = isFigure(words[0]) ? words.subspan(1) : Words();
  }

  const Words figures = leadingFigures(words);
  for (const std::string_view word : figures)
    row.figures.push_back(readFigure(word));
  if (figures.size() % columns.width == checkColumn && words.size() > figures.size() + 1)
    row.figures.push_back(readJoinedCheck(words[figures.size()]));
  return row;
}

bool Row::resume(Words words) {
  size_t trailing = 0;
  while (trailing < words.size() && isFigure(words[words.size() - 1 - trailing]))
    ++trailing;
  if (figures.size() % columns.width != 0 || trailing < columns.width)
    return false;
  const size_t count =
      std::min(trailing / columns.width * columns.width, wantedFigures() - figures.size());
  for (const std::string_view word : words.last(count))
    figures.push_back(readFigure(word));
  return true;
}

bool Row::skipsOnlyTheInPlaceCheck() const {
  return columns.placements == 2 && figures[checkColumn] && !figures[columns.width + checkColumn];
}

bool Row::isConsistent(int64_t ranks) const {
  if (bytes > 1e15 || micros() < 1e-2 || micros() > 1e11 || std::isinf(busRate()))
    return false;
  const double rate = rateOf(bytes, micros());
  return std::abs(rate - algorithmRate()) <= 0.01 + (0.25 * rate) || printsBusRateTwice(ranks);
}

bool Row::countsShareOfSize(double share) const {
  // A bandwidth has two decimals, and a time at least one, or five digits.
  const double rate = share * rateOf(bytes, micros());
  return std::abs(rate - algorithmRate()) <= 0.0051 + (rate * (1e-4 + (0.051 / micros())));
}

bool Row::printsBusRateTwice(int64_t ranks) const {
  return algorithmRate() == busRate() && countsShareOfSize(1 - (1.0 / ranks));
}

std::string Row::failedCheck(int64_t ranks, bool isInPlace) const {
  const size_t index = checkColumn + (isInPlace ? columns.width : 0);
  const double most =
      index < std::min(figures.size(), wantedFigures()) ? figures[index].value_or(0) : 0;
  if (std::isinf(most))
    return "an error that is not a finite number";
  // Less than 1 is a rounding error, in an old table that has lost its header.
  if (columns.countsWrongValues && most >= 1)
    return concat(most, " wrong values");
  // Old versions allow this much for each rank, and print one digit.
  const double allowed = 2 * (isHalfPrecision ? 1e-2 : 1e-5) * ranks;
  return most > allowed ? concat("an error of ", most, ", which is more than rounding") : "";
}

} // namespace tpo::network
