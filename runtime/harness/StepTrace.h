// Measures when each step of each rank runs.
#pragma once

#include "harness/Session.h"
#include "harness/StreamClock.h"
#include "plan/ChromeTrace.h"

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
  void watch(runtime::Group &group);

  bool isRecording = false;
  std::vector<plan::TraceTrack> tracks;
  /// Holds two marks for each span of a track.
  std::unique_ptr<StreamClock> clock;
};

} // namespace tpo::harness
