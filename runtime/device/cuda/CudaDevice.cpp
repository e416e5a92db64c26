#include "device/cuda/CudaDevice.h"

#include "device/cuda/AttentionLayout.h"
#include "device/cuda/CudaKernels.h"
#include "device/cuda/CudaSupport.h"
#include "device/cuda/DeviceScope.h"
#include "device/cuda/Guards.h"
#include "device/cuda/peer/Bypass.h"
#include "device/cuda/peer/Sharing.h"
#include "tpo/tpo.h"

#include <array>
#include <cudaTypedefs.h>
#include <cudnn.h>
#include <nvtx3/nvToolsExt.h>

namespace tpo::runtime {
namespace {

using cuda::check;

/// Only the rows of sends have ready flags, for which streams may wait.
bool hasSend(const plan::Plan &plan) {
  for (const plan::Function &function : plan.functions)
    for (const plan::Variant &variant : function.variants)
      for (const plan::Step &step : variant.steps)
        if (plan::isAnyOf<plan::Send>(step.operation))
          return true;
  return std::ranges::any_of(plan.flows, hasSend);
}

class CudaDevice final : public Device {
public:
  /// `ordinal` must be current.
  explicit CudaDevice(int ordinal)
      : ordinal(ordinal), uuid(cuda::idOf(ordinal)),
        batchMemOp(cuda::findDriverFunction<PFN_cuStreamBatchMemOp_v11070>("cuStreamBatchMemOp")) {
    int lowest = 0;
    int highest = 0;
    check(cudaDeviceGetStreamPriorityRange(&lowest, &highest), "query stream priorities");
    for (int lane = 1; lane < plan::maxLanes; ++lane) {
      // A copy within one GPU runs on SMs, and should get them ahead of the next GEMM.
      check(cudaStreamCreateWithPriority(&lanes[lane], cudaStreamNonBlocking, highest),
            "create a stream");
      ownedLanes.emplace_back(lanes[lane]);
    }
    cuda::loadGuardKernels();
  }

  [[nodiscard]] DeviceId id() const override { return uuid; }
  [[nodiscard]] bool isAsynchronous() const override { return true; }
  [[nodiscard]] bool isCapturing() const override { return captures; }
  [[nodiscard]] void *streamOf(int lane) const override { return lanes[lane]; }

  [[nodiscard]] plan::DirectSupport directSupport() const override {
    const cuda::DeviceScope scope(ordinal);
    return cuda::directSupport();
  }

  [[nodiscard]] bool packsAttention() const override {
    const cuda::DeviceScope scope(ordinal);
    return cuda::bestAttentionLayout() != cuda::AttentionLayout::Staged;
  }

  Memory allocate(int64_t bytes) override {
    const cuda::DeviceScope scope(ordinal);
    return cuda::allocate(bytes);
  }

  Memory allocateHost(int64_t bytes) override {
    const cuda::DeviceScope scope(ordinal);
    void *data = nullptr;
    check(cudaMallocHost(&data, bytes), "allocate pinned host memory");
    return {static_cast<std::byte *>(data), cudaFreeHost};
  }

  SharedMemory allocateShared(int64_t bytes) override {
    const cuda::DeviceScope scope(ordinal);
    hasOtherProcessOrGpu = true;
    return cuda::allocateShared(bytes);
  }

  Memory mapShared(const MemoryHandle &handle) override {
    const cuda::DeviceScope scope(ordinal);
    return cuda::mapShared(handle);
  }

  Memory pin(Memory pages, int64_t bytes) override {
    const cuda::DeviceScope scope(ordinal);
    return cuda::pin(std::move(pages), bytes);
  }

  void initializeCounters(std::span<uint32_t> counters, uint32_t value) override {
    const cuda::DeviceScope scope(ordinal);
    const std::vector<uint32_t> values(counters.size(), value);
    check(cudaMemcpyAsync(counters.data(), values.data(), counters.size_bytes(),
                          cudaMemcpyHostToDevice, lanes[1]),
          "set the counters");
    check(cudaStreamSynchronize(lanes[1]), "set the counters");
  }

  void connect(const DeviceId &peer) override {
    const cuda::DeviceScope scope(ordinal);
    if (peer == uuid)
      return;
    cuda::enablePeerAccess(peer);
    hasOtherProcessOrGpu = true;
  }

  void setRanksOnDevice(int ranks) override { ranksOnDevice = ranks; }

  void *spareStream() override {
    const cuda::DeviceScope scope(ordinal);
    if (!spare)
      spare = cuda::createStream();
    return spare.get();
  }

  void reserveEvents(size_t count) override {
    const cuda::DeviceScope scope(ordinal);
    while (events.size() < count)
      events.push_back(cuda::createEvent());
  }

  std::unique_ptr<Kernels> createKernels(const plan::Plan &plan) override {
    const cuda::DeviceScope scope(ordinal);
    if (hasOtherProcessOrGpu && hasSend(plan))
      bypass.prepare();
    return cuda::createKernels(plan, lanes, ranksOnDevice);
  }

  void copyPastLanes(uint32_t *destination, const uint32_t *source, size_t count) override {
    bypass.copy(destination, source, count);
  }

  void synchronize() override { check(cudaEventSynchronize(callEnded.get()), "finish a call"); }

  [[nodiscard]] bool owns(const void *pointer) const override {
    cudaPointerAttributes attributes{};
    check(cudaPointerGetAttributes(&attributes, pointer), "query a pointer");
    return attributes.type == cudaMemoryTypeManaged ||
           (attributes.type == cudaMemoryTypeDevice && attributes.device == ordinal);
  }

  void beginCall(void *stream) override {
    auto *const next = static_cast<cudaStream_t>(stream);
    callScope.emplace(ordinal);
    try {
      cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
      check(cudaStreamIsCapturing(next, &capture), "query the stream");
      captures = capture != cudaStreamCaptureStatusNone;
      if (!captures) {
        requireOwn(next);
        check(cudaStreamWaitEvent(next, callEnded.get()), "wait for the previous call");
      }
    } catch (const Error &) {
      callScope.reset();
      throw;
    }
    lanes[plan::computeLane] = next;
  }

  void endCall() noexcept override {
    if (!captures)
      (void)cudaEventRecord(callEnded.get(), lanes[plan::computeLane]);
    callScope.reset();
  }

  void pushRange(const char *name) override { nvtxRangePushA(name); }
  void popRange() noexcept override { nvtxRangePop(); }

  void record(int lane, size_t event) override {
    check(cudaEventRecord(events[event].get(), lanes[lane]), "record an event");
  }

  void await(int lane, size_t event) override {
    check(cudaStreamWaitEvent(lanes[lane], events[event].get()), "wait for an event");
  }

  void order(int earlier, int later) override {
    check(cudaEventRecord(ordering.get(), lanes[earlier]), "record an event");
    check(cudaStreamWaitEvent(lanes[later], ordering.get()), "wait for an event");
  }

  void copy(int lane, std::span<const ByteCopy> copies) override {
    cudaStream_t stream = lanes[lane];
    // The batched call refuses graphs and the legacy default stream.
    if (copies.size() <= 1 || captures || stream == nullptr || stream == cudaStreamLegacy) {
      for (const ByteCopy &copy : copies)
        check(cudaMemcpyAsync(copy.destination, copy.source, copy.bytes, cudaMemcpyDefault, stream),
              "copy rows");
      return;
    }
    for (size_t index = 0; index < copies.size(); ++index) {
      destinations[index] = copies[index].destination;
      sources[index] = copies[index].source;
      sizes[index] = copies[index].bytes;
    }
    cudaMemcpyAttributes attributes{};
    attributes.srcAccessOrder = cudaMemcpySrcAccessOrderStream;
    attributes.flags = cudaMemcpyFlagPreferOverlapWithCompute;
    size_t firstCopy = 0;
#if CUDART_VERSION >= 13000
    check(cudaMemcpyBatchAsync(destinations.data(), sources.data(), sizes.data(), copies.size(),
                               &attributes, &firstCopy, 1, stream),
          "copy rows");
#else
    size_t failedCopy = 0;
    check(cudaMemcpyBatchAsync(destinations.data(), const_cast<void **>(sources.data()),
                               sizes.data(), copies.size(), &attributes, &firstCopy, 1, &failedCopy,
                               stream),
          "copy rows");
#endif
  }

  void writeCounters(int lane, std::span<const CounterValue> counters) override {
    for (size_t index = 0; index < counters.size(); ++index) {
      auto &write = (operations[index] = {}).writeValue;
      write.operation = CU_STREAM_MEM_OP_WRITE_VALUE_32;
      write.address = reinterpret_cast<CUdeviceptr>(counters[index].address);
      write.value = counters[index].value;
      // Includes a system-wide fence, so the rows land before their signal does.
      write.flags = CU_STREAM_WRITE_VALUE_DEFAULT;
    }
    submitOperations(lane, counters.size());
  }

  void writeMarkedCounters(int lane, std::span<const CounterValue> counters,
                           uint32_t mark) override {
    exchangeCounters(lane, counters, mark, {});
  }

  void awaitCounters(int lane, std::span<const CounterValue> counters) override {
    exchangeCounters(lane, {}, 0, counters);
  }

  void exchangeCounters(int lane, std::span<const CounterValue> written, uint32_t mark,
                        std::span<const CounterValue> awaited) override {
    size_t count = 0;
    for (const CounterValue &counter : written) {
      auto &write = (operations[count++] = {}).writeValue;
      write.operation = CU_STREAM_MEM_OP_WRITE_VALUE_64;
      write.address = reinterpret_cast<CUdeviceptr>(counter.address);
      write.value64 = (uint64_t{mark} << 32U) | counter.value;
      write.flags = CU_STREAM_WRITE_VALUE_DEFAULT;
    }
    for (const CounterValue &counter : awaited) {
      auto &wait = (operations[count++] = {}).waitValue;
      wait.operation = CU_STREAM_MEM_OP_WAIT_VALUE_32;
      wait.address = reinterpret_cast<CUdeviceptr>(counter.address);
      wait.value = counter.value;
      wait.flags = CU_STREAM_WAIT_VALUE_GEQ;
    }
    submitOperations(lane, count);
  }

  void resetCounters(std::span<uint32_t> counters, uint32_t value) override {
    cuda::launchCounterReset(counters, value, lanes[plan::computeLane]);
  }

  void clearPadding(std::span<std::byte> data, plan::Range rows, const uint32_t *tokens) override {
    cuda::launchPaddingClear(data, rows, tokens, lanes[plan::computeLane]);
  }

  void seal(std::span<const std::span<std::byte>> results, const Seal &seal) override {
    cuda::launchSeal(results, seal, lanes[plan::computeLane]);
  }

  void fillWithNaN(void *data, int64_t bytes) noexcept override {
    (void)cudaMemsetAsync(data, nanByte, bytes, lanes[plan::computeLane]);
  }

private:
  void requireOwn(cudaStream_t stream) const {
    int owner = ordinal;
    check(cudaStreamGetDevice(stream, &owner), "query the stream");
    if (owner != ordinal)
      throw Error(ErrorKind::InvalidArgument, "the stream is on GPU ", owner,
                  ", but this rank is on GPU ", ordinal, "; pass a stream of that GPU");
  }

  void submitOperations(int lane, size_t count) {
    if (count == 0)
      return;
    if (const CUresult status = batchMemOp(lanes[lane], count, operations.data(), 0))
      throw Error(ErrorKind::Device, "CUDA could not enqueue a signal or a wait: driver error ",
                  status);
  }

  int ordinal;
  DeviceId uuid;
  int ranksOnDevice = 1;
  /// Among the peers whose memory it maps.
  bool hasOtherProcessOrGpu = false;
  PFN_cuStreamBatchMemOp_v11070 batchMemOp;
  /// The compute lane is the stream of the latest call.
  std::array<cudaStream_t, plan::maxLanes> lanes{};
  std::vector<cuda::Stream> ownedLanes;
  cuda::Stream spare;
  std::vector<cuda::Event> events;
  cuda::Event ordering = cuda::createEvent();
  cuda::Event callEnded = cuda::createEvent();
  std::optional<cuda::DeviceScope> callScope;
  bool captures = false;
  cuda::Bypass bypass{ordinal};

  std::array<void *, plan::maxRanks> destinations{};
  std::array<const void *, plan::maxRanks> sources{};
  std::array<size_t, plan::maxRanks> sizes{};
  std::array<CUstreamBatchMemOpParams, 2 * plan::maxRanks> operations{};
};

} // namespace

std::shared_ptr<Device> createCudaDevice(int ordinal) {
  int count = 0;
  if (const cudaError_t status = cudaGetDeviceCount(&count); status != cudaSuccess)
    throw Error(ErrorKind::Unsupported, "there is no usable GPU (", cudaGetErrorString(status),
                "); check the NVIDIA driver with nvidia-smi");
  if (ordinal == TPO_CURRENT_GPU)
    check(cudaGetDevice(&ordinal), "query the current device");
  if (ordinal < 0 || ordinal >= count)
    throw Error(ErrorKind::InvalidArgument, "there is no GPU ", ordinal, "; CUDA sees ", count);
  // cuDNN's file has one name for every CUDA release, and the process may have loaded another's.
  if (const size_t version = cudnnGetCudartVersion(); version / 1000 != CUDART_VERSION / 1000)
    throw Error(ErrorKind::Unsupported, "the cuDNN in this process is for CUDA ", version / 1000,
                ", but tpo is built for CUDA ", CUDART_VERSION / 1000,
                "; install the cuDNN, and any PyTorch, of that release");
  const cuda::DeviceScope scope(ordinal);
  if (const int major = cuda::currentDeviceAttribute(cudaDevAttrComputeCapabilityMajor); major < 8)
    throw Error(ErrorKind::Unsupported, "GPU ", ordinal, " has compute capability ", major, ".",
                cuda::currentDeviceAttribute(cudaDevAttrComputeCapabilityMinor),
                ", but tpo needs 8.0 or later; use an A100 or a newer GPU, or run on the CPU");
  return std::make_shared<CudaDevice>(ordinal);
}

} // namespace tpo::runtime
