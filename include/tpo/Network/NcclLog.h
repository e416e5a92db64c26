// Reads what nccl-tests prints, in memory that does not grow with the log.
#pragma once

#include "tpo/Network/Topology.h"

#include <iosfwd>
#include <map>
#include <set>
#include <string>

namespace tpo::network {

/// Out-of-place times by size. Repeats of a size, and sizes within a sixteenth of an octave of the
/// same step, are averaged, which bounds the memory.
class Samples {
public:
  void add(CurvePoint point);
  void add(const Samples &other);
  [[nodiscard]] std::vector<CurvePoint> points() const;

private:
  struct Sum {
    double bytes = 0;
    double micros = 0;
    double count = 0;
  };
  std::map<int64_t, Sum> steps;
};

/// All runs of one operation on one group.
struct MeasuredTest {
  Op op = Op::AllReduce;
  Group group;
  Samples samples;
  int64_t runs = 1;
  /// The log that first had it.
  std::string origin;

  /// The point with the highest bandwidth.
  [[nodiscard]] CurvePoint peak() const;
};

/// What NCCL's own lines (NCCL_DEBUG=INFO) say about the transport.
struct Evidence {
  bool usesSockets = false;
  bool usesRdma = false;
  bool usesHostMemory = false;
  std::string socketInterface;
};

/// One machine's measurements.
struct Measurements {
  /// The GPU's name, if a log gives it, and that log.
  std::string gpu;
  std::string gpuOrigin;
  /// A GPU of another kind that ran beside it.
  std::string otherGpu;
  /// Those of the first test that names any, and the log of a test that shares none of them.
  std::set<std::string> hosts;
  std::string otherHostsOrigin;
  /// The log and line where a run first gave up.
  std::string failure;
  std::vector<MeasuredTest> tests;
  Evidence evidence;
  /// What was left out, such as "broadcast_perf".
  std::set<std::string> skipped;
  /// Rows that were cut off or garbled.
  int64_t brokenRows = 0;

  /// What a reader of the results should know about the logs, in sentences.
  [[nodiscard]] std::vector<std::string> notes() const;
};

/// What the user says about tests that do not say it themselves.
struct LogHints {
  std::optional<Op> op;
  std::optional<Group> group;
};

/// Adds the tests of one log. `origin` names it in messages. Throws `Error` if it has no usable
/// table, reports wrong values, leaves its operation or group open, or is from another machine.
void readNcclLog(std::istream &log, const std::string &origin, const LogHints &hints,
                 Measurements &measurements);

/// The same for files, where "-" is standard input.
Measurements readNcclLogs(const std::vector<std::string> &paths, const LogHints &hints);

} // namespace tpo::network
