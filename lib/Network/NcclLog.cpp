#include "tpo/Network/NcclLog.h"

#include "LogTable.h"
#include "support/Error.h"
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

/// "all_reduce" from text that ends in "./build/all_reduce".
std::string_view lastName(std::string_view text) {
  size_t start = text.size();
  while (start > 0 && (std::islower(text[start - 1]) || text[start - 1] == '_'))
    --start;
  return text.substr(start, longestName);
}

/// The last operation whose program the line names. A launcher's prefix may hold "_perf" too.
std::string_view mentionIn(std::string_view line) {
  for (size_t end = line.rfind("_perf"); end != std::string_view::npos; end = line.rfind("_perf")) {
    line = line.substr(0, end);
    if (const std::string_view name = lastName(line); parseOp(name))
      return name;
  }
  return {};
}

/// The line up to a message of NCCL's own. The word alone may be part of a launcher's prefix.
std::string_view beforeNcclMessage(std::string_view line) {
  constexpr std::string_view name = "NCCL ";
  for (size_t at = line.find(name); at != std::string_view::npos; at = line.find(name, at + 1))
    for (const char *level : {"INFO", "WARN", "TRACE", "CALL", "version", "failure"})
      if (line.substr(at + name.size()).starts_with(level))
        return line.substr(0, at);
  return line;
}

bool reportsFailure(std::string_view line) {
  return contains(line, "Test ") &&
         (contains(line, "Test NCCL failure") || contains(line, "Test CUDA failure") ||
          contains(line, "Test failure") || contains(line, "Test timeout"));
}

/// What follows the bus address on a 'Rank' line, less the end of a JSON string around the line.
std::string gpuIn(std::string_view line) {
  const size_t start = line.find(']', line.find(" device", line.find("Pid")));
  if (start == std::string_view::npos || contains(line.substr(start), "NCCL"))
    return {};
  line = line.substr(start, longestName);
  std::vector<std::string_view> words;
  splitWords(line.substr(0, line.find_first_of("\\\"")), words);
  std::string gpu;
  for (const std::string_view word : words)
    gpu.append(gpu.empty() ? "" : " ").append(word);
  return gpu;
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
           " ranks takes ", formatFigure(ratio), " times as long as ",
           known.origin == added.origin ? "earlier in this log" : "in " + known.origin,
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
    if (!hasTable && failedLine > 0)
      refuse(origin, ", line ", failedLine, ": the run failed before it had printed a whole row",
             "; run it again with NCCL_DEBUG=INFO to see why");
    if (failedLine > 0 && measurements.failure.empty())
      measurements.failure = concat(origin, ", line ", failedLine);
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
    if (failedLine == 0 && reportsFailure(line))
      failedLine = lineNumber;
    // NCCL's own line may follow the start of a row, but never holds one.
    const std::string_view before = beforeNcclMessage(line);
    splitWords(before, words);
    if (std::optional<Row> started = Row::read(words, columns)) {
      dropRow();
      row = std::move(started);
      takeRow();
    } else if (before.size() < line.size()) {
      splitWords(line, words);
      noteEvidence(line, words, measurements.evidence);
    } else if (row && row->resume(words)) {
      takeRow();
    } else {
      readComment(line);
    }
  }

  void readComment(std::string_view line) {
    if (const size_t at = line.find("Collective test starting"); at != std::string_view::npos) {
      finishTable();
      columns = {};
      if (const size_t end = line.find("_perf", at); end != std::string_view::npos)
        table.announced = lastName(line.substr(0, end));
    } else if (contains(line, "Out of bounds values")) {
      if (contains(line, "FAILED") || readNumber(after(words, "values")).value_or(0) > 0)
        refuseWrongValues("values out of bounds");
    } else if (contains(line, "Avg bus bandwidth") || contains(line, "Collective test concluded")) {
      finishTable();
      table.announced.clear();
    } else if (contains(line, "Using devices")) {
      finishTable();
      table.forgetRanks();
    } else if (!after(words, "Pid").empty()) {
      readRank(line);
    } else if (const std::optional<Columns> header = Columns::read(words)) {
      finishTable();
      columns = *header;
    } else if (const std::string_view program = mentionIn(line); !program.empty()) {
      nextMention = program;
    }
  }

  /// "#  Rank  3 Group  0 Pid 2160847 on node0 device  3 [0000:61:00] NVIDIA H100 80GB HBM3"
  void readRank(std::string_view line) {
    const double rank = readNumber(after(words, "Rank")).value_or(-1);
    const std::string_view host = after(words, "on");
    if (rank < 0 || host.empty())
      return;
    if (rank >= mostRanks)
      refuse("rank ", rank, " is beyond any real cluster; give the log as nccl-tests wrote it");
    if (table.fastest || ranksAreOfEarlierTable) {
      finishTable();
      table.forgetRanks();
      ranksAreOfEarlierTable = false;
    }
    if (readNumber(after(words, "Group")).value_or(0) != 0) {
      table.isSplit = true;
      return;
    }
    table.hostOfRank[static_cast<int64_t>(rank)] = host;
    if (std::string gpu = gpuIn(line); !gpu.empty() && gpu != table.gpu)
      (table.gpu.empty() ? table.gpu : table.otherGpu) = std::move(gpu);
  }

  [[noreturn]] static void refuseWrongValues(const std::string &what) {
    refuse("the run reports ", what, ", so its results are wrong and its times mean nothing",
           "; find the faulty GPU or link, and run it again");
  }

  /// Old versions also check the operations that cannot run in place, and those always fail.
  void requireRightInPlace(std::optional<Op> op) {
    if (table.inPlaceFailure.empty() || op == Op::AllToAll || op == Op::SendRecv)
      return;
    blamedLine = table.inPlaceFailureLine;
    refuseWrongValues(table.inPlaceFailure);
  }

  void takeRow() {
    const bool listsAll =
        !table.hostOfRank.empty() &&
        (table.isSplit || table.hostOfRank.rbegin()->first < std::ssize(table.hostOfRank));
    const int64_t ranks =
        listsAll ? std::ssize(table.hostOfRank) : hints.group.value_or(Group{2}).ranks;
    if (const std::string failed = row->failedCheck(ranks, /*isInPlace=*/false); !failed.empty())
      refuseWrongValues(failed);
    if (table.inPlaceFailure.empty()) {
      table.inPlaceFailure = row->failedCheck(ranks, /*isInPlace=*/true);
      table.inPlaceFailureLine = lineNumber;
      if (columns.countsWrongValues)
        requireRightInPlace(std::nullopt);
    }
    if (!row->isComplete())
      return;
    if (row->bytes > 0 && !row->isConsistent(ranks)) {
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
    const std::optional<Op> op = group.ranks > 1 ? table.op(group, hints.op) : std::nullopt;
    requireRightInPlace(op);
    if (group.ranks == 1)
      measurements.skipped.insert("a single rank");
    else if (op)
      addTest({*op, group, std::move(table.samples), 1, origin});
    else if (measurements.skipped.size() < mostTests)
      measurements.skipped.insert(table.announced.empty() ? "an operation with a root"
                                                          : table.announced + "_perf");
    table = {.hostOfRank = std::move(table.hostOfRank),
             .isSplit = table.isSplit,
             .gpu = std::move(table.gpu),
             .otherGpu = std::move(table.otherGpu)};
    blamedLine = lineNumber;
  }

  void compareMachines() {
    const auto isKnown = [&](const auto &rank) { return measurements.hosts.contains(rank.second); };
    if (measurements.hosts.empty()) {
      for (const auto &[rank, host] : table.hostOfRank)
        measurements.hosts.insert(host);
    } else if (!table.hostOfRank.empty() && std::ranges::none_of(table.hostOfRank, isKnown)) {
      measurements.otherHostsOrigin = origin;
    }
    if (measurements.otherGpu.empty())
      measurements.otherGpu = table.otherGpu;
    if (measurements.gpu.empty()) {
      measurements.gpu = table.gpu;
      measurements.gpuOrigin = origin;
    } else if (!table.gpu.empty() && table.gpu != measurements.gpu) {
      refuse("this test ran on ", table.gpu, " and one in ", measurements.gpuOrigin, " on ",
             measurements.gpu, ", so they come from different machines; give each its own profile");
    }
  }

  void addTest(MeasuredTest test) {
    hasTest = true;
    compareMachines();
    for (MeasuredTest &known : measurements.tests)
      if (known.op == test.op && known.group == test.group) {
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
  int64_t failedLine = 0;
};

} // namespace

std::vector<std::string> Measurements::notes() const {
  std::vector<std::string> notes;
  if (!failure.empty())
    notes.push_back(concat("A run failed (", failure, "); only the rows that it finished count."));
  if (!otherGpu.empty())
    notes.push_back(
        concat("The ranks mix ", gpu, " and ", otherGpu, "; the slower sets the pace."));
  if (!otherHostsOrigin.empty())
    notes.push_back(concat("A test in ", otherHostsOrigin,
                           " ran on other hosts than the first, which used ", *hosts.begin(),
                           "; if the machines differ, give each its own profile."));
  for (const std::string &what : skipped)
    notes.push_back("Left out: " + what + ".");
  if (brokenRows > 0)
    notes.push_back(concat("Rows left out as cut off or garbled: ", brokenRows, "."));
  return notes;
}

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
