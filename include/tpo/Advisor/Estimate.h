// One step of a job: its time, its memory and its traffic.
#pragma once

#include "tpo/Advisor/Job.h"
#include "tpo/Network/Model.h"

#include <memory>

namespace tpo::advisor {

/// One of the parts that a whole divides into.
struct Part {
  /// For JSON, and for a person.
  const char *key;
  const char *label;
  double value;
};

/// Where the time goes on the busiest pipeline stage. Communication counts only where it delays the
/// kernels, so the parts add up to the step.
struct TimeBreakdown {
  double gemmMicros = 0;
  double attentionMicros = 0;
  /// Norms, activations, casts, routing and the loss.
  double rowMicros = 0;
  double recomputeMicros = 0;
  /// The GPU waits for the host to enqueue kernels, or for offloaded activations.
  double hostMicros = 0;
  /// With what these collectives add to a pipeline's bubble.
  double tensorCommMicros = 0;
  double contextCommMicros = 0;
  double expertCommMicros = 0;
  /// The rest of the bubble, and sends between stages.
  double pipelineMicros = 0;
  double dataCommMicros = 0;
  double optimizerMicros = 0;

  [[nodiscard]] std::vector<Part> parts() const;
  [[nodiscard]] double totalMicros() const;
  /// Adds `other`, `times` over.
  void add(const TimeBreakdown &other, double times = 1);
};

/// On the fullest GPU, at its peak.
struct MemoryBreakdown {
  double weightBytes = 0;
  double gradientBytes = 0;
  double optimizerBytes = 0;
  double activationBytes = 0;
  double logitBytes = 0;
  double kvCacheBytes = 0;
  double communicationBytes = 0;
  /// What the driver, the CUDA context and NCCL take. No framework reports it, so it is no part.
  double outsideBytes = 0;

  [[nodiscard]] std::vector<Part> parts() const;
  [[nodiscard]] double totalBytes() const;
};

enum class Parallelism { Tensor, Context, Expert, Pipeline, Data };
constexpr std::array parallelismNames{"tp", "cp", "ep", "pp", "dp"};

/// What one GPU sends in a step, averaged over all GPUs, for each kind of parallelism.
struct StepTraffic {
  std::array<network::Traffic, parallelismNames.size()> byKind;

  const network::Traffic &operator[](Parallelism kind) const {
    return byKind[static_cast<int>(kind)];
  }
  void add(Parallelism kind, const network::Traffic &traffic, double times = 1);
  void add(const StepTraffic &other, double times = 1);
};

struct Estimate {
  TimeBreakdown time;
  MemoryBreakdown memory;
  StepTraffic traffic;
  /// By `neededBytes`.
  bool fits = false;
  /// Tokens of real documents in one step, on all GPUs. Padding does not count.
  double tokens = 0;

  [[nodiscard]] double stepMicros() const { return time.totalMicros(); }
  [[nodiscard]] double tokensPerSecond() const { return tokens / stepMicros() * 1e6; }
  [[nodiscard]] double daysFor(double totalTokens) const {
    return totalTokens / tokensPerSecond() / (24 * 60 * 60);
  }
};

/// The peak, and what the allocator holds beyond it.
inline double reservedBytes(const Job &job, const MemoryBreakdown &memory) {
  return memory.totalBytes() * job.stack.memory.reservedRatio;
}

/// That, and what lies outside the allocator.
inline double neededBytes(const Job &job, const MemoryBreakdown &memory) {
  return reservedBytes(job, memory) + memory.outsideBytes;
}

/// "83.4 GiB", or where the peak alone would fit, "76.4 GiB, or 82.7 GiB with the allocator's 5%
/// and 2.5 GiB for CUDA and NCCL"
std::string describeNeed(const Job &job, const MemoryBreakdown &memory);

struct TimelineSpan {
  enum class Kind { Gemm, Attention, Rows, Transfer, Sync, Other };

  Kind kind = Kind::Gemm;
  /// The step's name in a plan, such as "gemm" or "send".
  std::string name;
  /// Lane 0 has the GEMMs.
  int lane = 0;
  bool isBackward = false;
  double beginMicros = 0;
  double endMicros = 0;
};

/// The simulated steps of one layer on one micro-batch: its forward, and then its backward. It
/// lasts as long as `Estimator::layerTime` says.
struct LayerTimeline {
  Overlap overlap = Overlap::Off;
  std::vector<TimelineSpan> spans;
  double micros = 0;
  /// The model's layer cannot be compiled, so this is the nearest dense layer that can.
  bool isStandIn = false;
};

class LayerCosts;

/// Estimates recipes for one job. It keeps the layers that it compiles, so a recipe that differs
/// from an earlier one only in its pipeline or its batch takes microseconds.
///
/// Every recipe must be supported; see `whyUnsupported`. The job must outlive the estimator.
class Estimator {
public:
  explicit Estimator(const Job &job);
  ~Estimator();

  Estimate estimate(const Recipe &recipe);
  /// The step if TP collectives took no time.
  TimeBreakdown timeWithFreeTp(const Recipe &recipe);
  /// A bound that neither interleaving nor the job's own kinds of overlap beat, found without
  /// playing the pipeline.
  double leastMicros(const Recipe &recipe);
  MemoryBreakdown memory(const Recipe &recipe);
  [[nodiscard]] bool fits(const MemoryBreakdown &memory) const;

  /// One pass of `tokens` rows through the commonest kind of layer, whatever the recipe's batch.
  TimeBreakdown layerTime(const Recipe &recipe, int64_t tokens);
  double layerMicrosWithFreeTp(const Recipe &recipe, int64_t tokens);
  LayerTimeline timeline(const Recipe &recipe);

  const Job &job;

private:
  std::unique_ptr<LayerCosts> layers;
};

} // namespace tpo::advisor
