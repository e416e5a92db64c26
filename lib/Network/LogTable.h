// One run of one nccl-tests program, and what it measured.
#pragma once

#include "LogLine.h"
#include "support/Error.h"
#include "tpo/Network/NcclLog.h"

namespace tpo::network {

template <typename... Pieces>
[[noreturn]] void refuse(const Pieces &...pieces) {
  throw Error(ErrorKind::InvalidArgument, pieces...);
}

struct LogTable {
  /// As in "all_reduce", from the line that announces the test.
  std::string announced;
  /// From any other line, such as an echoed command, which may be about another test.
  std::string mentioned;
  std::map<int64_t, std::string> hostOfRank;
  /// With NCCL_TESTS_SPLIT, equal groups run side by side, and the table is that of the first.
  bool isSplit = false;
  /// The first GPU listed, and one of another kind.
  std::string gpu;
  std::string otherGpu;

  Samples samples;
  /// The row with the highest bandwidth, whose rounding disturbs the ratio least.
  std::optional<Row> fastest;

  /// What the first failed in-place check reports, and its line.
  std::string inPlaceFailure;
  int64_t inPlaceFailureLine = 0;

  void forgetRanks();

  /// Each throws `Error` if neither the table nor the hint settles it.
  [[nodiscard]] Group group(const std::optional<Group> &hint) const;
  /// Empty for an operation that tpo does not model, such as a broadcast.
  [[nodiscard]] std::optional<Op> op(const Group &group, std::optional<Op> hint) const;
};

} // namespace tpo::network
