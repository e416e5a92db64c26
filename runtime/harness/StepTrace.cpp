#include "harness/StepTrace.h"

#include "api/Handles.h"
#include "plan/Plan.h"

#include <chrono>
#include <limits>

namespace tpo::harness {
namespace {

/// On the CPU a step has run by the time that it is enqueued.
class HostClock final : public StreamClock {
public:
  explicit HostClock(int ranks) : micros(ranks) {}

  void mark(int rank, void * /*stream*/) override {
    const std::chrono::duration<double, std::micro> now =
        std::chrono::steady_clock::now().time_since_epoch();
    micros[rank].push_back(now.count());
  }
  [[nodiscard]] std::vector<std::vector<double>> readMicros() const override { return micros; }

private:
  std::vector<std::vector<double>> micros;
};

std::unique_ptr<StreamClock> createClock([[maybe_unused]] tpo_device_t device, int ranks) {
#ifdef TPO_HAS_CUDA
  if (device == TPO_DEVICE_CUDA)
    return createCudaClock(ranks);
#endif
  return std::make_unique<HostClock>(ranks);
}

} // namespace

StepTrace::StepTrace(tpo_device_t device, int ranks)
    : marks(ranks), clock(createClock(device, ranks)) {
  const char *place = device == TPO_DEVICE_CUDA ? "one GPU for all ranks" : "the CPU";
  for (int rank = 0; rank < ranks; ++rank)
    tracks.push_back({.name = concat("rank ", rank, " (measured on ", place, ")")});
}

void StepTrace::attach(SessionOptions &options) {
  options.createGroup = [this, create = options.createGroup](const tpo_group_options_t *request,
                                                             tpo_group_t **group) {
    const tpo_status_t status = create(request, group);
    if (status == TPO_OK)
      watch(*(*group)->group);
    return status;
  };
}

void StepTrace::watch(runtime::Group &group) {
  group.stepObserver = [this, &group](const plan::Binding &binding, const plan::Step &step,
                                      bool isEnd) {
    if (!isRecording)
      return;
    std::vector<plan::TraceSpan> &spans = tracks[group.rank].spans;
    Marks &own = marks[group.rank];
    if (!isEnd) {
      own.latestOnLane[step.lane] = spans.size();
      spans.push_back({.name = plan::kindName(step.operation),
                       .category = binding.function.name,
                       .lane = step.lane,
                       .block = step.rows.block});
    }
    own.meanings.emplace_back(own.latestOnLane[step.lane], isEnd);
    clock->mark(group.rank, group.device->streamOf(step.lane));
  };
}

std::string StepTrace::record(Session &session, const Batch &batch) {
  isRecording = true;
  session.run(batch);
  isRecording = false;

  const std::vector<std::vector<double>> times = clock->readMicros();
  double firstMicros = std::numeric_limits<double>::max();
  for (const std::vector<double> &own : times)
    for (const double micros : own)
      firstMicros = std::min(firstMicros, micros);

  for (size_t rank = 0; rank < tracks.size(); ++rank) {
    size_t mark = 0;
    for (const auto &[index, isEnd] : marks[rank].meanings) {
      plan::TraceSpan &span = tracks[rank].spans[index];
      (isEnd ? span.endMicros : span.beginMicros) = times[rank].at(mark++) - firstMicros;
    }
  }
  return plan::writeChromeTrace(tracks);
}

} // namespace tpo::harness
