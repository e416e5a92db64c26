#include "Trace.h"

#include "Output.h"
#include "plan/Error.h"
#include "plan/Names.h"

#include <set>

namespace tpo {
namespace {

llvm::json::Object nameEvent(const char *kind, int rank, int lane, const std::string &name) {
  return llvm::json::Object{{"ph", "M"},
                            {"name", kind},
                            {"pid", rank},
                            {"tid", lane},
                            {"args", llvm::json::Object{{"name", name}}}};
}

} // namespace

std::string chromeTrace(const Cluster &cluster, const plan::Plan &plan,
                        std::span<const int64_t> shardRows) {
  llvm::json::Array events;
  std::set<std::pair<int, int>> lanes;
  double endMicros = 0;
  for (const plan::Function &function : plan.functions) {
    const double startMicros = endMicros;
    for (const StepSpan &span : traceFunction(cluster, plan, function, shardRows)) {
      events.push_back(
          llvm::json::Object{{"ph", "X"},
                             {"name", plan::kindName(span.step->operation)},
                             {"cat", function.name},
                             {"pid", span.rank},
                             {"tid", span.step->lane},
                             {"ts", startMicros + span.beginMicros},
                             {"dur", span.endMicros - span.beginMicros},
                             {"args", llvm::json::Object{{"block", span.step->rows.block}}}});
      lanes.emplace(span.rank, span.step->lane);
      endMicros = std::max(endMicros, startMicros + span.endMicros);
    }
  }
  for (const auto &[rank, lane] : lanes) {
    events.push_back(nameEvent("process_name", rank, lane, concat("rank ", rank, " (simulated)")));
    events.push_back(nameEvent("thread_name", rank, lane, concat("lane ", lane)));
  }

  std::string text;
  llvm::raw_string_ostream stream(text);
  printJsonObject(stream, llvm::json::Object{{"traceEvents", std::move(events)}});
  return text;
}

} // namespace tpo
