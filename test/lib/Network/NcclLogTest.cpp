#include "tpo/Network/NcclLog.h"
#include "Fixture.h"

#include <gmock/gmock.h>

namespace tpo::network {
namespace {

using testing::HasSubstr;

std::string rankLines(int ranks, int perNode, const char *gpu = "NVIDIA H100") {
  std::string lines = "# Using devices\n";
  for (int rank = 0; rank < ranks; ++rank)
    lines += concat("#  Rank  ", rank, " Group  0 Pid 41 on node", rank / perNode,
                    " device  0 [0000:1b:00] ", gpu, "\n");
  return lines;
}

const std::string header =
    "#  size  count  type  redop  root  time  algbw  busbw #wrong  time  algbw  busbw #wrong\n";
const std::string fourRanks = rankLines(4, 2) + header;
const std::string firstRow = "  1000000  250000  float  sum  -1  100.0  10.00  15.00  0  "
                             "101.0  9.90  14.85  0\n";
const std::string secondRow = "  4000000  1000000  float  sum  -1  200.0  20.00  30.00  0  "
                              "201.0  19.90  29.85  0\n";
const std::string cleanLog = fourRanks + firstRow + secondRow;

Measurements read(const std::string &text, const LogHints &hints = {}) {
  Measurements measurements;
  std::istringstream log(text);
  readNcclLog(log, "log", hints, measurements);
  return measurements;
}

std::string summary(const std::string &text, const LogHints &hints = {}) {
  std::string result;
  const std::string refusal = refusalOf([&] {
    for (const MeasuredTest &test : read(text, hints).tests) {
      result += concat(toString(test.op), " ", test.group.ranks, "/", test.group.nodes);
      for (const CurvePoint &point : test.samples.points())
        result += concat(" ", point.bytes / 1e6, ":", point.micros);
      result += ";";
    }
  });
  return result.empty() ? refusal : result;
}

std::string replaced(std::string text, const std::string &from, const std::string &to) {
  for (size_t at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size()))
    text.replace(at, from.size(), to);
  return text;
}

constexpr const char *cleanSummary = "all-reduce 4/2 1:100 4:200;";

TEST(NcclLogTest, ReadsOldLayouts) {
  const std::string old = replaced(replaced(cleanLog, "  -1", ""), "  0  ", "  2e-07  ");
  EXPECT_EQ(summary(replaced(replaced(old, "  root", ""), "#wrong", "error")), cleanSummary);
  EXPECT_EQ(summary(replaced(old, header, "")), cleanSummary);
}

TEST(NcclLogTest, IgnoresWhatSurroundsTheTable) {
  EXPECT_EQ(summary(cleanLog), cleanSummary);
  for (const char *prefix : {"NCCL | ", "[NCCL] ", "[1,0]<stdout>:", " 3: ", "[pod/worker-0/main] ",
                             "\x1b[1;32m", "> ", "2026-01-02T03:04:05.678Z stdout F "})
    EXPECT_EQ(summary(prefix + replaced(cleanLog, "\n", concat("\n", prefix))), cleanSummary);
  EXPECT_EQ(summary("\xEF\xBB\xBF```text\r\n" + replaced(cleanLog, "\n", "\r\n") + "```"),
            cleanSummary);
  EXPECT_EQ(summary(replaced(cleanLog, "100.0", "\x1b[31m100.0\x1b[0m")), cleanSummary);
  EXPECT_EQ(summary(fourRanks +
                    "  0  0  float  sum  -1  0.31  0.00  0.00  0  0.2  0.00  0.00  0\n" + firstRow +
                    secondRow),
            cleanSummary);
  std::string utf16 = "\xFF\xFE";
  for (const char letter : cleanLog)
    utf16 += {letter, '\0'};
  EXPECT_EQ(summary(utf16), cleanSummary);
}

TEST(NcclLogTest, JoinsARowThatNcclInterrupted) {
  const std::string info = "node0:41:52 [0] NCCL INFO Channel 00 : 1 -> 2 via NET/Socket/0 1 2 3\n";
  for (const char *before : {"sum  -1", "15.00  0", "14.85  0"}) {
    const std::string log = replaced(cleanLog, before, concat(before, info, info));
    EXPECT_EQ(summary(log), cleanSummary) << before;
    EXPECT_TRUE(read(log).evidence.usesSockets);
  }
}

TEST(NcclLogTest, ALogCutAnywhereKeepsItsWholeRows) {
  for (size_t kept = 0; kept + 1 < secondRow.size(); ++kept)
    EXPECT_EQ(summary(fourRanks + firstRow + secondRow.substr(0, kept)), "all-reduce 4/2 1:100;");
}

TEST(NcclLogTest, AveragesRepeatsAndKeepsGroupsApart) {
  const std::string slower = replaced(cleanLog, "100.0", "110.0");
  EXPECT_EQ(summary(cleanLog + rankLines(4, 4) + header + firstRow + slower),
            "all-reduce 4/2 1:105 4:200;all-reduce 4/1 1:100;");
}

TEST(NcclLogTest, MemoryDoesNotFollowTheNumberOfSizes) {
  Samples samples;
  for (int bytes = 1; bytes <= 1 << 16; ++bytes)
    samples.add({1.0 * bytes, 1});
  EXPECT_LE(samples.points().size(), (16 * 8) + 1U);
}

TEST(NcclLogTest, InfersTheOperationOrAsks) {
  const auto table = [](const char *reduction, const char *busRate, const char *lastCheck) {
    return concat(fourRanks, "1000000 1 float ", reduction, " -1 100 10.00 ", busRate,
                  " 0 100 10.00 ", busRate, " ", lastCheck, "\n");
  };
  EXPECT_THAT(summary(table("sum", "7.50", "0")), HasSubstr("reduce-scatter 4"));
  EXPECT_THAT(summary(table("none", "7.50", "N/A")), HasSubstr("all-to-all 4"));
  EXPECT_THAT(summary(table("sum", "10.00", "N/A")), HasSubstr("send-recv 4"));
  EXPECT_THAT(summary(table("sum", "17.50", "0")), HasSubstr("does not fit any operation on 4"));
  const std::string open = table("none", "7.50", "0");
  EXPECT_EQ(summary(open), "log, line 7: the log does not name its operation, and the table fits "
                           "all-gather or all-to-all; say which with --op");
  EXPECT_THAT(summary(open, {Op::AllGather}), HasSubstr("all-gather 4"));
  EXPECT_THAT(summary("$ mpirun build/all_gather_perf -b 1M\n" + open), HasSubstr("all-gather 4"));
  EXPECT_THAT(summary("# Collective test starting: alltoall_perf\n" + open),
              HasSubstr("all-to-all 4"));
}

TEST(NcclLogTest, LeavesOutOtherOperations) {
  const std::string broadcast = "# Collective test starting: broadcast_perf\n" + cleanLog;
  EXPECT_THAT(summary(broadcast), HasSubstr("log measures only broadcast_perf; run"));
  EXPECT_EQ(summary(broadcast + cleanLog), cleanSummary);
  EXPECT_THAT(summary(replaced(cleanLog, "-1", "0")), HasSubstr("an operation with a root"));
}

TEST(NcclLogTest, RefusesWrongValues) {
  EXPECT_THAT(summary(replaced(cleanLog, "29.85  0", "29.85  1e+06")),
              HasSubstr("line 8: the run reports 1e+06 wrong values"));
  EXPECT_THAT(summary(cleanLog + "# Out of bounds values : 4 FAILED\n"),
              HasSubstr("line 9: the run reports values out of bounds"));
}

TEST(NcclLogTest, RefusesWhatItCannotPlace) {
  EXPECT_THAT(summary(fourRanks), HasSubstr("log has no nccl-tests table"));
  EXPECT_THAT(summary(header + firstRow), HasSubstr("or --ranks and --nodes"));
  EXPECT_EQ(summary(firstRow + secondRow, {.group = Group{4, 2}}), cleanSummary);
  EXPECT_THAT(summary(rankLines(4, 3) + header + firstRow),
              HasSubstr("4 ranks are not divided evenly over 2 nodes, as node0 has 3"));
  EXPECT_THAT(summary(cleanLog + replaced(cleanLog, "H100", "L40S")),
              HasSubstr("NVIDIA L40S and one in log on NVIDIA H100, so they come from different"));
}

TEST(NcclLogTest, APrefixDoesNotHideTheProgramOrTheGpu) {
  const std::string table =
      fourRanks + "1000000 1 float none -1 100 10.00 7.50 0 100 10.00 7.50 0\n";
  for (const std::string prefix : {"[nccl_perf-launcher] ", "NCCL | "})
    for (const char *name :
         {"# Collective test starting: all_gather_perf\n", "./all_gather_perf\n"}) {
      const std::string log =
          concat(prefix, replaced(concat(name, table), "\n", concat("\n", prefix)));
      EXPECT_EQ(summary(log), "all-gather 4/2 1:100;") << log;
      EXPECT_EQ(read(log).gpu, "NVIDIA H100");
    }
}

TEST(NcclLogTest, ReadsOldTablesThatPrintTheBusBandwidthTwice) {
  const auto table = [](int ranks, const char *reduction, const char *rate) {
    const std::string half = concat(" 100.0 ", rate, " ", rate, " 0e+00");
    return concat(rankLines(ranks, ranks), "1000000 1 float ", reduction, half, half, "\n");
  };
  for (const auto &[ranks, rate] : {std::pair(2, "5.00"), {3, "6.67"}, {8, "8.75"}, {80, "9.88"}}) {
    EXPECT_EQ(summary(table(ranks, "", rate)), concat("all-gather ", ranks, "/1 1:100;"));
    const std::string expected = concat("reduce-scatter ", ranks, "/1 1:100;");
    EXPECT_EQ(summary(table(ranks, "sum", rate)), expected);
    EXPECT_EQ(
        summary("# Collective test starting: reduce_scatter_perf\n" + table(ranks, "sum", rate)),
        expected);
    EXPECT_EQ(summary(table(ranks, "", "10.00")), concat("send-recv ", ranks, "/1 1:100;"));
  }
}

TEST(NcclLogTest, RefusesAnOldErrorThatIsNotRounding) {
  const auto withError = [](const char *error, const char *type = "float") {
    return summary(replaced(replaced(replaced(cleanLog, "#wrong", "error"), "float", type),
                            "29.85  0", concat("29.85  ", error)));
  };
  EXPECT_THAT(withError("3e+02"), HasSubstr("line 8: the run reports an error of 300"));
  EXPECT_THAT(withError("2e-02"), HasSubstr("an error of 0.02, which is more than rounding"));
  for (const char *error : {"nan", "-nan", "inf"})
    EXPECT_THAT(withError(error), HasSubstr("an error that is not a finite number"));
  EXPECT_EQ(withError("2e-02", "half"), cleanSummary);
}

TEST(NcclLogTest, RefusesALogThatLostANodesRankLines) {
  // 2 x 79/80 of 175 GB/s.
  const std::string row = "17500000 1 float sum -1 100 175.00 345.62 0 100 175.00 345.62 0\n";
  for (const char *name : {"", "# Collective test starting: all_reduce_perf\n"}) {
    EXPECT_EQ(summary(name + rankLines(80, 8) + row), "all-reduce 80/10 17.5:100;");
    EXPECT_THAT(summary(name + rankLines(72, 8) + row),
                HasSubstr("all-reduce on 80 ranks, not 72"));
  }
  const std::string gap = replaced(rankLines(6, 2), "Pid 41 on node1", "");
  EXPECT_THAT(summary(gap + firstRow), HasSubstr("the ranks go up to 5, but only 4 are listed"));
  const std::string split = replaced(rankLines(6, 2), "0 Pid 41 on node1", "1 Pid 41 on node1");
  EXPECT_EQ(summary(split + firstRow + secondRow), cleanSummary);
}

TEST(NcclLogTest, TellsMachinesApartWithinOneLog) {
  const std::string slow = "4000000 1 float sum -1 2000 2.00 3.00 0 2000 2.00 3.00 0\n";
  EXPECT_THAT(summary(cleanLog + fourRanks + slow),
              HasSubstr("takes 10.0 times as long as earlier in this log"));
  EXPECT_THAT(read(cleanLog + cleanLog).notes(), testing::IsEmpty());
  EXPECT_THAT(
      read(cleanLog + replaced(cleanLog, "node", "other")).notes(),
      testing::ElementsAre(HasSubstr("ran on other hosts than the first, which used node0")));
  EXPECT_THAT(read(replaced(cleanLog, "H100\n#  size", "L40S\n#  size")).notes(),
              testing::ElementsAre(HasSubstr("mix NVIDIA H100 and NVIDIA L40S")));
  // A JSON log ends each line differently.
  EXPECT_THAT(read(replaced(cleanLog, "H100\n#  size", "H100\\n\",\"time\":7}\n#  size")).notes(),
              testing::IsEmpty());
}

TEST(NcclLogTest, SaysThatARunFailed) {
  const std::string failure = "node0: Test NCCL failure common.cu:1005 'unhandled system error'\n";
  for (const char *start : {"", "  8000000  2000000  float  sum  -1"}) {
    EXPECT_EQ(summary(concat(cleanLog, start, failure)), cleanSummary);
    EXPECT_EQ(read(concat(cleanLog, start, failure)).failure, "log, line 9");
  }
  EXPECT_THAT(summary(fourRanks + failure), HasSubstr("line 7: the run failed before"));
}

} // namespace
} // namespace tpo::network
