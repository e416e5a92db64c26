#include "device/cuda/CudaSupport.h"
#include "harness/backend/StreamClock.h"

namespace tpo::harness {
namespace {

using runtime::cuda::Event;

class CudaClock final : public StreamClock {
public:
  explicit CudaClock(int ranks) : events(ranks) {}

  void mark(int rank, void *stream) override {
    const Event &event = events[rank].emplace_back(runtime::cuda::createEvent(cudaEventDefault));
    runtime::cuda::check(cudaEventRecord(event.get(), static_cast<cudaStream_t>(stream)),
                         "mark a step");
  }

  [[nodiscard]] std::vector<std::vector<double>> readMicros() const override {
    // An elapsed time is a float, so it is exact only from a nearby event.
    cudaEvent_t origin = nullptr;
    std::vector<std::vector<double>> micros;
    for (const std::vector<Event> &own : events) {
      micros.emplace_back();
      for (const Event &event : own) {
        origin = origin != nullptr ? origin : event.get();
        float millis = 0;
        runtime::cuda::check(cudaEventElapsedTime(&millis, origin, event.get()),
                             "read a step's time");
        micros.back().push_back(1e3 * millis);
      }
    }
    return micros;
  }

private:
  std::vector<std::vector<Event>> events;
};

} // namespace

std::unique_ptr<StreamClock> createCudaClock(int ranks) {
  return std::make_unique<CudaClock>(ranks);
}

} // namespace tpo::harness
