// Measures when each step of each rank runs.
#pragma once

#include "harness/Session.h"
#include "harness/backend/StreamClock.h"
#include "plan/json/ChromeTrace.h"
#include <map>

namespace tpo::runtime {
class Group;
} // namespace tpo::runtime

namespace tpo::harness {

/// Two marks for each step slow a run of short steps a little. It must outlive the session.
class StepTrace {
public:
  StepTrace(tpo_device_t device, int ranks);

  /// Makes the session's groups ones that this can watch.
  void attach(SessionOptions &options);
  /// Runs `batch` on such a session, and returns a Chrome trace of that run. Call it once.
  std::string record(Session &session, const Batch &batch);

private:
  struct Marks {
    /// For each mark of the clock, its span and whether it ends that.
    std::vector<std::pair<size_t, bool>> meanings;
    std::map<int, size_t> latestOnLane;
  };

  void watch(runtime::Group &group);

  bool isRecording = false;
  std::vector<plan::TraceTrack> tracks;
  std::vector<Marks> marks;
  std::unique_ptr<StreamClock> clock;
};

} // namespace tpo::harness
