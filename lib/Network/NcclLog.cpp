#include "tpo/Network/NcclLog.h"

#include "LogTable.h"
#include "plan/Error.h"
#include "tpo/Network/Units.h"

#include <algorithm>
#include <cctype>
#include <cerrno>
#include <cmath>
#include <cstring>
#include <fstream>
#include <iostream>
#include <utility>

namespace tpo::network {
namespace {

/// With the steps of `Samples`, these bound the memory.
constexpr double mostRanks = 1 << 20;
constexpr size_t mostTests = 256;
constexpr size_t longestName = 128;
/// Runs of one test on one machine differ by less.
constexpr double otherMachineRatio = 2;

bool contains(std::string_view line, std::string_view part) {
  return line.find(part) != std::string_view::npos;
}

/// The word after `key`, or nothing.
std::string_view after(Words words, std::string_view key) {
  const auto found = std::ranges::find(words, key);
  return words.end() - found > 1 ? found[1].substr(0, longestName) : "";
}

/// "all_reduce" from a line that holds "./build/all_reduce_perf".
std::string_view programIn(std::string_view line) {
  const size_t end = line.find("_perf");
  if (end == std::string_view::npos)
    return {};
  size_t start = end;
  while (start > 0 && (std::islower(line[start - 1]) || line[start - 1] == '_'))
    --start;
  return line.substr(start, std::min(end - start, longestName));
}

void noteEvidence(std::string_view line, Words words, Evidence &evidence) {
  evidence.usesSockets |=
      contains(line, "Using network Socket") || contains(line, "via NET/Socket");
  evidence.usesRdma |= contains(line, "Using network IB") || contains(line, "via NET/IB");
  evidence.usesHostMemory |= contains(line, "via SHM");
  if (contains(line, "NET/Socket : Using"))
    evidence.socketInterface = after({std::ranges::find(words, "Using"), words.end()}, "[0");
}

void requireSameSpeed(const MeasuredTest &known, const MeasuredTest &added) {
  const Curve first{.points = known.samples.points()};
  const Curve second{.points = added.samples.points()};
  const double bytes = std::min(first.points.back().bytes, second.points.back().bytes);
  if (bytes < std::max(first.points.front().bytes, second.points.front().bytes))
    return;
  const double ratio = second.microsAt(bytes) / first.microsAt(bytes);
  if (std::max(ratio, 1 / ratio) > otherMachineRatio)
    refuse(toString(added.op), " of ", formatDecimalBytes(bytes), " on ", added.group.ranks,
           " ranks takes ", formatFigure(ratio), " times as long as in ", known.origin,
           ", so the logs come from different machines or settings; give each its own profile");
}

class LogReader {
public:
  LogReader(const std::string &origin, const LogHints &hints, Measurements &measurements)
      : origin(origin), hints(hints), measurements(measurements) {}

  void read(std::istream &log) {
    try {
      forEachLine(log, [&](std::string_view line) {
        blamedLine = ++lineNumber;
        readLine(line);
      });
      finishTable();
    } catch (const Error &error) {
      refuse(origin, ", line ", std::max<int64_t>(blamedLine, 1), ": ", error.what());
    }
    if (log.bad())
      refuse("cannot read log '", origin, "': ", std::strerror(errno), "; give a text file");
    if (!hasTable)
      refuse(origin, " has no nccl-tests table with a whole row; give the output of a program ",
             "such as all_reduce_perf");
    if (!hasTest)
      refuse(origin, " measures only ", *measurements.skipped.begin(),
             "; run all_reduce_perf, all_gather_perf, reduce_scatter_perf, alltoall_perf or ",
             "sendrecv_perf on two ranks or more");
  }

private:
  void readLine(std::string_view line) {
    splitWords(line, words);
    // NCCL's own line may follow the start of a row, but never holds one.
    const Words before(words.begin(), std::ranges::find(words, "NCCL"));
    if (std::optional<Row> started = Row::read(before, columns)) {
      dropRow();
      row = std::move(started);
      takeRow();
    } else if (contains(line, "NCCL INFO") || contains(line, "NCCL WARN")) {
      noteEvidence(line, words, measurements.evidence);
    } else if (row && row->resume(words)) {
      takeRow();
    } else {
      readComment(line);
    }
  }

  void readComment(std::string_view line) {
    if (contains(line, "Collective test starting")) {
      finishTable();
      columns = {};
      table.announced = programIn(line);
    } else if (contains(line, "Out of bounds values")) {
      if (contains(line, "FAILED") || readNumber(after(words, "values")).value_or(0) > 0)
        refuseWrongValues("values out of bounds");
    } else if (contains(line, "Avg bus bandwidth") || contains(line, "Collective test concluded")) {
      finishTable();
      table.announced.clear();
    } else if (contains(line, "Using devices")) {
      finishTable();
      table.hostOfRank.clear();
    } else if (!after(words, "Pid").empty()) {
      readRank(line);
    } else if (const std::optional<Columns> header = Columns::read(words)) {
      finishTable();
      columns = *header;
    } else if (const std::string_view program = programIn(line); !program.empty()) {
      nextMention = program;
    }
  }

  /// "#  Rank  3 Group  0 Pid 2160847 on node0 device  3 [0000:61:00] NVIDIA H100 80GB HBM3"
  void readRank(std::string_view line) {
    const double rank = readNumber(after(words, "Rank")).value_or(-1);
    const std::string_view host = after(words, "on");
    // With NCCL_TESTS_SPLIT, equal groups run side by side, and the table is that of one.
    if (rank < 0 || host.empty() || readNumber(after(words, "Group")).value_or(0) != 0)
      return;
    if (rank >= mostRanks)
      refuse("rank ", rank, " is beyond any real cluster; give the log as nccl-tests wrote it");
    if (table.fastest || ranksAreOfEarlierTable) {
      finishTable();
      table.hostOfRank.clear();
      ranksAreOfEarlierTable = false;
    }
    table.hostOfRank[static_cast<int64_t>(rank)] = host;
    const size_t name = line.find(']', line.find(" device"));
    if (rank == 0 && name != std::string_view::npos && !contains(line, "NCCL")) {
      splitWords(line.substr(name, longestName), words);
      table.gpu.clear();
      for (const std::string_view word : words)
        table.gpu += concat(table.gpu.empty() ? "" : " ", word);
    }
  }

  [[noreturn]] static void refuseWrongValues(const std::string &what) {
    refuse("the run reports ", what, ", so its results are wrong and its times mean nothing",
           "; find the faulty GPU or link, and run it again");
  }

  void takeRow() {
    if (const double wrong = row->wrongValues(); wrong > 0)
      refuseWrongValues(concat(wrong, " wrong values"));
    if (!row->isComplete())
      return;
    if (row->bytes > 0 && !row->isConsistent()) {
      dropRow();
      return;
    }
    if (row->bytes > 0) {
      if (!table.fastest) {
        firstRowLine = lineNumber;
        table.mentioned = std::exchange(nextMention, {});
      }
      table.samples.add({row->bytes, row->micros()});
      if (!table.fastest || row->algorithmRate() > table.fastest->algorithmRate())
        table.fastest = row;
    }
    row.reset();
  }

  void dropRow() {
    measurements.brokenRows += row ? 1 : 0;
    row.reset();
  }

  /// The ranks stay, for a next table that does not list its own.
  void finishTable() {
    dropRow();
    if (!table.fastest)
      return;
    blamedLine = firstRowLine;
    hasTable = ranksAreOfEarlierTable = true;
    const Group group = table.group(hints.group);
    if (group.ranks == 1)
      measurements.skipped.insert("a single rank");
    else if (const std::optional<Op> op = table.op(group, hints.op))
      addTest({*op, group, std::move(table.samples), 1, origin});
    else if (measurements.skipped.size() < mostTests)
      measurements.skipped.insert(table.announced.empty() ? "an operation with a root"
                                                          : table.announced + "_perf");
    table = {.hostOfRank = std::move(table.hostOfRank), .gpu = std::move(table.gpu)};
    blamedLine = lineNumber;
  }

  void addTest(MeasuredTest test) {
    hasTest = true;
    if (measurements.gpu.empty()) {
      measurements.gpu = table.gpu;
      measurements.gpuOrigin = origin;
    } else if (!table.gpu.empty() && table.gpu != measurements.gpu) {
      refuse("this test ran on ", table.gpu, " and one in ", measurements.gpuOrigin, " on ",
             measurements.gpu, ", so they come from different machines; give each its own profile");
    }
    for (MeasuredTest &known : measurements.tests)
      if (known.op == test.op && known.group == test.group) {
        if (known.origin != origin)
          requireSameSpeed(known, test);
        known.samples.add(test.samples);
        ++known.runs;
        return;
      }
    if (measurements.tests.size() == mostTests)
      refuse("there are more than ", mostTests, " pairs of operation and group; give fewer");
    measurements.tests.push_back(std::move(test));
  }

  const std::string &origin;
  const LogHints &hints;
  Measurements &measurements;

  std::vector<std::string_view> words;
  Columns columns;
  LogTable table;
  /// A row that waits for its remaining figures.
  std::optional<Row> row;
  std::string nextMention;
  bool ranksAreOfEarlierTable = false;
  bool hasTable = false;
  bool hasTest = false;
  int64_t lineNumber = 0;
  int64_t firstRowLine = 0;
  int64_t blamedLine = 0;
};

} // namespace

void readNcclLog(std::istream &log, const std::string &origin, const LogHints &hints,
                 Measurements &measurements) {
  LogReader(origin, hints, measurements).read(log);
}

Measurements readNcclLogs(const std::vector<std::string> &paths, const LogHints &hints) {
  Measurements measurements;
  for (const std::string &path : paths) {
    if (path == "-") {
      readNcclLog(std::cin, "standard input", hints, measurements);
      continue;
    }
    std::ifstream log(path, std::ios::binary);
    if (!log)
      refuse("cannot read log '", path, "': ", std::strerror(errno), "; check the path");
    readNcclLog(log, path, hints, measurements);
  }
  if (hints.op && std::ranges::count(measurements.tests, *hints.op, &MeasuredTest::op) == 0)
    refuse("--op is ", toString(*hints.op), ", but ", measurements.tests.front().origin,
           " measures ", toString(measurements.tests.front().op), "; correct or leave out --op");
  if (hints.group &&
      std::ranges::count(measurements.tests, *hints.group, &MeasuredTest::group) == 0)
    refuse("--ranks is ", hints.group->ranks, ", but ", measurements.tests.front().origin,
           " lists ", measurements.tests.front().group.ranks,
           "; correct or leave out --ranks and --nodes");
  return measurements;
}

} // namespace tpo::network
