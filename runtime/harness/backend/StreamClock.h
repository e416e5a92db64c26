#pragma once

#include <memory>
#include <vector>

namespace tpo::harness {

/// Tells when the streams of several ranks reached certain points.
class StreamClock {
public:
  virtual ~StreamClock() = default;

  /// Marks the end of what `stream` has been given so far. Ranks may do so at the same time.
  virtual void mark(int rank, void *stream) = 0;
  /// By rank, then by mark, from one arbitrary moment. All marks must have been reached.
  [[nodiscard]] virtual std::vector<std::vector<double>> readMicros() const = 0;
};

#ifdef TPO_HAS_CUDA
/// For streams of one GPU.
std::unique_ptr<StreamClock> createCudaClock(int ranks);
#endif

} // namespace tpo::harness
