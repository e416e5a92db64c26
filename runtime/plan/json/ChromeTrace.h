// Writes steps, simulated or measured, as a Chrome trace for Perfetto.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

namespace tpo::plan {

struct TraceSpan {
  std::string name;
  std::string category;
  int lane = 0;
  double beginMicros = 0;
  double endMicros = 0;
  std::optional<int> block;
};

/// Perfetto shows each as a process, with a thread for each lane.
struct TraceTrack {
  std::string name;
  std::vector<TraceSpan> spans;
};

/// Names may hold any bytes. Those that are not UTF-8 become replacement characters.
std::string writeChromeTrace(std::span<const TraceTrack> tracks);

} // namespace tpo::plan
