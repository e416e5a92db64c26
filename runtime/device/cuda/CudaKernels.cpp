#include "device/cuda/CudaKernels.h"

#include "device/cuda/KernelResources.h"

#include <cstdlib>
#include <utility>

namespace tpo::runtime::cuda {
namespace {

bool isLaunchBlockingSet() {
  const char *value = std::getenv("CUDA_LAUNCH_BLOCKING");
  return value && *value && std::string_view(value) != "0";
}

class CudaKernels final : public Kernels {
public:
  CudaKernels(const plan::Plan &plan, int rank, std::span<const cudaStream_t> lanes,
              int ranksOnDevice)
      : dtype(plan.dtype), isDeterministic(plan.isDeterministic), lanes(lanes),
        ranksOnDevice(ranksOnDevice), resources(plan, rank) {}

  [[nodiscard]] int64_t allocatedBytes() const override { return resources.allocatedBytes(); }

  void setSequences(std::span<const int32_t> starts,
                    std::span<const int32_t> firstPositions) override {
    areWeightsSettled = false;
    if (resources.sequences)
      resources.sequences->upload(starts, firstPositions, lanes[plan::computeLane]);
  }

  [[nodiscard]] bool canReplayAttention() const override {
    return resources.attentions.canReplay();
  }

  void boundSequences(int64_t maxSequences, int64_t maxLength) override {
    areWeightsSettled = false;
    if (resources.sequences)
      resources.sequences->bounds = Sequences::Bounds{maxSequences, maxLength};
  }

  void setChosenRows(std::span<const int32_t> rows) override {
    resources.chosenRows->upload(rows, lanes[plan::computeLane]);
  }

  void keepChosenRows(const Matrix &matrix, int64_t rows) override {
    resources.chosenRows->keep(matrix, rows, queue.stream);
  }

  void useLane(int lane, bool isBesideGroup) override {
    queue = {lanes[lane], isBesideGroup, abortFlag};
    partials = resources.partials[lane].data<float>();
  }

  [[nodiscard]] bool canFuse() const override {
    return resources.fused && !areLaunchesBlocking && smsFor(true, 0) > 0;
  }

  [[nodiscard]] bool isShared() const override { return ranksOnDevice > 1; }

  uint32_t gemmGroup(const GemmCall &call, std::span<const GemmPart> parts, int spareSms) override {
    const bool hasInKernelWaits =
        std::ranges::any_of(parts, [](const GemmPart &part) { return part.wait.address; });
    const int budget = std::max(smsFor(hasInKernelWaits, spareSms), 2);
    return resources.fused->launch(call, parts, budget, FusedGemm::chooseWidth(call, parts, budget),
                                   queue.stream, abortFlag);
  }

  void multiGemm(const MultiGemmCall &call) override {
    resources.multiGemm->launch(call, std::max(smsFor(true, call.spareSms), 2), queue.stream,
                                abortFlag);
  }

  void setAbortFlag(const uint32_t *flag) override { abortFlag = flag; }

  void waitInKernel(const InKernelWaits &waits) override { launchWaitKernel(waits, queue); }

  void gemm(const GemmCall &call) override {
    if (resources.thin && resources.thin->takes(call))
      resources.thin->launch(call, std::exchange(areWeightsSettled, true), queue.stream);
    else
      resources.gemms->launch(call, queue.stream);
  }

  void combine(const CombineCall &call) override { launchCombine(dtype, call, queue); }
  void activate(const ActivateCall &call) override { launchActivate(dtype, call, queue); }
  void heads(const HeadsCall &call) override { launchHeads(dtype, call, tablesFor(call), queue); }
  void copy(const CopyCall &call) override { launchCopy(call, queue); }
  void attention(const AttentionCall &call) override { attend(AttentionJob(call)); }
  void embed(const EmbedCall &call) override { launchEmbed(dtype, call, positions(), queue); }
  void logitStats(const LogitStatsCall &call) override { launchLogitStats(dtype, call, queue); }
  void loss(const LossCall &call) override { launchLoss(call, queue); }
  void lossSum(const LossSumCall &call) override { launchLossSum(call, queue); }

  void lossGrad(const LossGradCall &call) override { launchLossGrad(dtype, call, queue); }
  void weightGrad(const WeightGradCall &call) override {
    resources.gemms->launch(call, queue.stream);
  }
  void biasGrad(const BiasGradCall &call) override { launchBiasGrad(dtype, call, partials, queue); }
  void normGrad(const NormGradCall &call) override { launchNormGrad(dtype, call, partials, queue); }
  void activateGrad(const ActivateGradCall &call) override {
    launchActivateGrad(dtype, call, queue);
  }
  void headsGrad(const HeadsGradCall &call) override {
    launchHeadsGrad(dtype, call, tablesFor(call), partials, queue);
  }
  void attentionGrad(const AttentionGradCall &call) override { attend({call, isDeterministic}); }
  void embedGrad(const EmbedGradCall &call) override {
    launchEmbedGrad(dtype, call, positions(), queue);
  }

  void sumFloats(std::span<const float *const> addends, float *output, int64_t count) override {
    launchSumFloats(addends, output, count, queue);
  }
  void zero(void *data, int64_t bytes) override {
    check(cudaMemsetAsync(data, 0, bytes, queue.stream), "clear memory");
  }

private:
  /// Ranks that share a GPU may all have kernels spinning at once, and what they wait for includes
  /// each other's GEMMs. Together they then take half of it.
  [[nodiscard]] int smsFor(bool hasInKernelWaits, int spareSms) const {
    const int share = hasInKernelWaits && ranksOnDevice > 1 ? sms / (2 * ranksOnDevice) : sms;
    return std::min(share, sms - spareSms) / 2 * 2;
  }

  [[nodiscard]] const int32_t *positions() const {
    return resources.sequences ? resources.sequences->positions() : nullptr;
  }

  template <typename Call>
  [[nodiscard]] RotaryTables tablesFor(const Call &call) const {
    RotaryTables tables{positions(), {}};
    for (size_t index = 0; index < call.sections.size(); ++index)
      if (const auto &section = call.sections[index]; section.rotaryBase != 0)
        tables.frequencies[index] =
            resources.frequencies.at({section.rotaryBase, call.headDim, section.scaling})
                .template data<float>();
    return tables;
  }

  void attend(const AttentionJob &job) {
    resources.attentions.launch(job, *resources.sequences, queue.stream);
  }

  plan::DType dtype;
  bool isDeterministic;
  std::span<const cudaStream_t> lanes;
  int ranksOnDevice;
  int sms = currentDeviceAttribute(cudaDevAttrMultiProcessorCount);
  /// A fused kernel waits for work that is enqueued after it, so its launch would never return.
  bool areLaunchesBlocking = isLaunchBlockingSet();
  const uint32_t *abortFlag = nullptr;
  KernelResources resources;
  /// The caller's last kernel may write weights, so a pass's first thin GEMM starts in turn.
  bool areWeightsSettled = false;

  // Of the lane in use.
  Queue queue;
  float *partials = nullptr;
};

} // namespace

std::unique_ptr<Kernels> createKernels(const plan::Plan &plan, int rank,
                                       std::span<const cudaStream_t> lanes, int ranksOnDevice) {
  if (plan.dtype == plan::DType::F32)
    throw Error(ErrorKind::Unsupported, "the CUDA executor runs bf16 and f16 plans, not f32; "
                                        "compile with --dtype bf16, or run on the CPU");
  return std::make_unique<CudaKernels>(plan, rank, lanes, ranksOnDevice);
}

} // namespace tpo::runtime::cuda
