#include "device/cuda/CudaKernels.h"

#include "device/cuda/ChosenRows.h"
#include "device/cuda/ColumnSums.h"
#include "device/cuda/Context.h"
#include "device/cuda/DeviceScope.h"
#include "device/cuda/exchange/Exchanger.h"
#include "device/cuda/fused/FusedGemm.h"
#include "device/cuda/fused/MultiGemm.h"
#include "device/cuda/peer/WaitKernel.h"
#include "plan/Head.h"
#include "plan/fusion/Direct.h"

#include <cstdlib>

namespace tpo::runtime::cuda {
namespace {

bool isLaunchBlockingSet() {
  const char *value = std::getenv("CUDA_LAUNCH_BLOCKING");
  return value && *value && std::string_view(value) != "0";
}

bool hasFusedGroup(const plan::Plan &plan) {
  for (const plan::Function &function : plan.functions)
    for (const plan::Variant &variant : function.variants)
      for (const plan::Step &step : variant.steps)
        if (const auto *launch = std::get_if<plan::Launch>(&step.operation);
            launch && launch->joinsPrevious)
          return true;
  return std::ranges::any_of(plan.flows, hasFusedGroup);
}

/// The most that any variant can use.
plan::DirectSupport directSupportFor(const plan::Plan &plan) {
  plan::DirectSupport most = plan::DirectSupport::None;
  for (const plan::Function &function : plan.functions)
    for (const plan::Variant &variant : function.variants)
      if (plan::isDirect(plan, variant))
        most = std::max(most, variant.blocks.size() > 1 ? plan::DirectSupport::Persistent
                                                        : plan::DirectSupport::Exchanges);
  for (const plan::Plan &flow : plan.flows)
    most = std::max(most, directSupportFor(flow));
  return most;
}

class CudaKernels final : public Kernels {
public:
  CudaKernels(const plan::Plan &plan, std::span<const cudaStream_t> lanes, int ranksOnDevice)
      : lanes(lanes), ranksOnDevice(ranksOnDevice), context(plan) {
    check(cudaGetDevice(&ordinal), "query the current device");
    if (hasFusedGroup(plan)) {
      loadWaitKernel();
      groupKernel = FusedGemm::create(plan.dtype);
      if (groupKernel)
        multiGemmKernel.emplace(plan.dtype);
    }
    if (const plan::DirectSupport support = std::min(directSupportFor(plan), directSupport());
        support != plan::DirectSupport::None)
      exchanger.emplace(plan.dtype, support == plan::DirectSupport::Persistent, plan.isTraining());
    if (plan::findHead(plan))
      chosenRows.emplace(plan.maxTokens);
    if (plan.isTraining())
      loadSumFloatsKernel();
  }

  Launcher prepare(const Arguments &shapes, int lane) override {
    const DeviceScope scope(ordinal);
    context.lane = lane;
    return prepareKernel(context, shapes);
  }

  [[nodiscard]] int64_t allocatedBytes() const override {
    int64_t bytes = context.shared.allocatedBytes() +
                    (context.sequences ? context.sequences->allocatedBytes() : 0) +
                    (chosenRows ? chosenRows->allocatedBytes() : 0) +
                    (exchanger ? exchanger->allocatedBytes() : 0);
    for (const Workspace &lane : context.partials)
      bytes += lane.bytes();
    return bytes;
  }

  void setSequences(std::span<const int32_t> starts,
                    std::span<const int32_t> firstPositions) override {
    context.areWeightsSettled = false;
    if (context.sequences)
      context.sequences->upload(starts, firstPositions, lanes[plan::computeLane]);
  }

  SequenceTables needSequenceTables(int64_t /*maxTokens*/) override {
    const DeviceScope scope(ordinal);
    const Sequences &sequences = context.needSequences();
    return {sequences.countOnDevice(), sequences.startsOnDevice(), sequences.positions()};
  }

  [[nodiscard]] bool canReplayAttention() const override { return context.canReplay; }

  void boundSequences(int64_t maxSequences, int64_t maxLength) override {
    context.areWeightsSettled = false;
    if (!context.sequences)
      return;
    context.sequences->bounds = Sequences::Bounds{maxSequences, maxLength};
    // A graph is replayed after other uploads, so it can use nothing that was made from this one.
    ++context.sequences->uploads;
  }

  void setChosenRows(std::span<const int32_t> rows) override {
    chosenRows->upload(rows, lanes[plan::computeLane]);
  }

  void keepChosenRows(const Matrix &matrix, int64_t rows) override {
    chosenRows->keep(matrix, rows, queue.stream);
  }

  void useLane(int lane, bool isBesideGroup) override {
    queue = {lanes[lane], isBesideGroup, abortFlag};
  }

  void leaveSms(int count) override {
    context.gemmSms = count == 0 ? 0 : std::max(sms - count, sms / 2);
  }

  [[nodiscard]] bool canFuse() const override {
    return groupKernel && !areLaunchesBlocking && smsFor(true, 0) > 0;
  }

  [[nodiscard]] bool isShared() const override { return ranksOnDevice > 1; }

  uint32_t gemmGroup(const GemmCall &call, std::span<const GemmPart> parts, int spareSms) override {
    const bool hasInKernelWaits =
        std::ranges::any_of(parts, [](const GemmPart &part) { return part.wait.address; });
    const int budget = std::max(smsFor(hasInKernelWaits, spareSms), 2);
    return groupKernel->launch(call, parts, budget, FusedGemm::chooseWidth(call, parts, budget),
                               queue.stream, abortFlag);
  }

  void multiGemm(const MultiGemmCall &call) override {
    multiGemmKernel->launch(call, std::max(smsFor(true, call.spareSms), 2), queue.stream,
                            abortFlag);
  }

  void direct(const DirectCall &call) override {
    exchanger.value().launch(call,
                             {std::max(smsFor(true, call.spareSms), 2), isShared(), queue.stream});
  }

  void setAbortFlag(const uint32_t *flag) override { abortFlag = flag; }

  void waitInKernel(const InKernelWaits &waits) override { launchWaitKernel(waits, queue); }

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

  std::span<const cudaStream_t> lanes;
  int ranksOnDevice;
  int sms = currentDeviceAttribute(cudaDevAttrMultiProcessorCount);
  /// A fused kernel waits for work that is enqueued after it, so its launch would never return.
  bool areLaunchesBlocking = isLaunchBlockingSet();
  const uint32_t *abortFlag = nullptr;
  int ordinal = 0;
  Context context;
  Queue &queue = context.queue;
  // These two are also absent if the GPU cannot run them.
  std::unique_ptr<FusedGemm> groupKernel;
  std::optional<MultiGemm> multiGemmKernel;
  std::optional<Exchanger> exchanger;
  std::optional<ChosenRows> chosenRows;
};

} // namespace

// A launch that blocks could keep another thread's rank from launching the kernel that it waits
// for.
plan::DirectSupport directSupport() {
  if (isLaunchBlockingSet())
    return plan::DirectSupport::None;
  return isHopper() ? plan::DirectSupport::Persistent : plan::DirectSupport::Exchanges;
}

std::unique_ptr<Kernels> createKernels(const plan::Plan &plan, std::span<const cudaStream_t> lanes,
                                       int ranksOnDevice) {
  if (plan.dtype == plan::DType::F32)
    throw Error(ErrorKind::Unsupported, "the CUDA executor runs bf16 and f16 plans, not f32; "
                                        "compile with --dtype bf16, or run on the CPU");
  return std::make_unique<CudaKernels>(plan, lanes, ranksOnDevice);
}

} // namespace tpo::runtime::cuda
