#include "plan/json/ChromeTrace.h"

#include "support/Error.h"

#include <nlohmann/json.hpp>

#include <set>

namespace tpo::plan {

std::string writeChromeTrace(std::span<const TraceTrack> tracks) {
  using Json = nlohmann::ordered_json;
  std::string events;
  const auto add = [&](const Json &event) {
    events += events.empty() ? "\n" : ",\n";
    events += event.dump(-1, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace);
  };

  for (size_t process = 0; process < tracks.size(); ++process) {
    const auto addName = [&](const char *kind, int lane, const std::string &name) {
      add({{"ph", "M"},
           {"name", kind},
           {"pid", process},
           {"tid", lane},
           {"args", {{"name", name}}}});
    };
    addName("process_name", 0, tracks[process].name);
    std::set<int> lanes;
    for (const TraceSpan &span : tracks[process].spans) {
      if (lanes.insert(span.lane).second)
        addName("thread_name", span.lane, concat("lane ", span.lane));
      Json event = {{"ph", "X"},
                    {"name", span.name},
                    {"cat", span.category},
                    {"pid", process},
                    {"tid", span.lane},
                    {"ts", span.beginMicros},
                    {"dur", span.endMicros - span.beginMicros}};
      if (span.block)
        event["args"]["block"] = *span.block;
      add(event);
    }
  }
  return "{\"traceEvents\": [" + events + "\n]}\n";
}

} // namespace tpo::plan
