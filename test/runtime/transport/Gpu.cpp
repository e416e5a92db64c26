#include "runtime/transport/Gpu.h"

#include "support/Error.h"

#include <dlfcn.h>

#ifdef TPO_HAS_CUDA
#include "device/cuda/CudaSupport.h"

#include <cudaTypedefs.h>
#endif

namespace tpo::test {

#ifdef TPO_HAS_CUDA
using runtime::cuda::check;

Graph::Graph(const Member &member, const std::function<void()> &enqueue)
    : stream(member.backend->stream()) {
  auto *const queue = static_cast<cudaStream_t>(stream);
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t made = nullptr;
  check(cudaStreamBeginCapture(queue, cudaStreamCaptureModeGlobal), "begin a capture");
  enqueue();
  // This fails if a side stream has not been joined.
  check(cudaStreamEndCapture(queue, &graph), "end a capture");
  check(cudaGraphInstantiate(&made, graph), "instantiate a graph");
  check(cudaGraphDestroy(graph), "destroy a graph");
  instance = std::shared_ptr<CUgraphExec_st>(made, cudaGraphExecDestroy);
}

void Graph::replay() const {
  check(cudaGraphLaunch(static_cast<cudaGraphExec_t>(instance.get()),
                        static_cast<cudaStream_t>(stream)),
        "replay a graph");
}

void enqueueOnHost(tpo_stream_t stream, std::function<void()> action) {
  using Action = decltype(action);
  check(cudaLaunchHostFunc(
            static_cast<cudaStream_t>(stream),
            [](void *pending) { (*std::unique_ptr<Action>(static_cast<Action *>(pending)))(); },
            new Action(std::move(action))),
        "enqueue a host function");
}

bool isHopper() { return runtime::cuda::isHopper(); }

void synchronizeGpu() { check(cudaDeviceSynchronize(), "wait for the GPU"); }

void loadModule() {
  using runtime::cuda::findDriverFunction;
  constexpr const char *ptx = R"(.version 7.0
.target sm_80
.address_size 64
.visible .entry nothing() { ret; })";
  check(cudaSetDevice(0), "select the device");
  CUmodule module = nullptr;
  CUfunction kernel = nullptr;
  ASSERT_EQ(findDriverFunction<PFN_cuModuleLoadData_v2000>("cuModuleLoadData")(&module, ptx),
            CUDA_SUCCESS);
  ASSERT_EQ(findDriverFunction<PFN_cuModuleGetFunction_v2000>("cuModuleGetFunction")(
                &kernel, module, "nothing"),
            CUDA_SUCCESS);
}

std::shared_ptr<void> fillGpuMemory() {
  const auto blocks = std::make_shared<std::vector<runtime::Memory>>();
  for (int64_t bytes = int64_t{64} << 30; bytes >= int64_t{1} << 20;) {
    try {
      blocks->push_back(runtime::cuda::allocate(bytes));
    } catch (const Error &) {
      bytes /= 2;
    }
  }
  return blocks;
}

constexpr int heldSharedBytes = 96 << 10;

SmHolder::SmHolder() : stream(runtime::cuda::createStream()) {
  using runtime::cuda::findDriverFunction;
  const std::string ptx = concat(".version 7.8\n.target ", isHopper() ? "sm_90" : "sm_80", R"(
.address_size 64
.visible .entry hold(.param .u64 length) )",
                                 isHopper() ? ".reqnctapercluster 4, 1, 1" : "", R"(
{
  .reg .u64 now, end;
  .reg .pred isEarly;
  ld.param.u64 end, [length];
  mov.u64 now, %globaltimer;
  add.u64 end, end, now;
again:
  mov.u64 now, %globaltimer;
  setp.lt.u64 isEarly, now, end;
  @isEarly bra again;
  ret;
})");
  CUmodule module = nullptr;
  CUfunction function = nullptr;
  EXPECT_EQ(
      findDriverFunction<PFN_cuModuleLoadData_v2000>("cuModuleLoadData")(&module, ptx.c_str()),
      CUDA_SUCCESS);
  EXPECT_EQ(findDriverFunction<PFN_cuModuleGetFunction_v2000>("cuModuleGetFunction")(
                &function, module, "hold"),
            CUDA_SUCCESS);
  EXPECT_EQ(findDriverFunction<PFN_cuFuncSetAttribute_v9000>("cuFuncSetAttribute")(
                function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, heldSharedBytes),
            CUDA_SUCCESS);
  kernel = function;
}

void SmHolder::hold(int sms, std::chrono::nanoseconds length) const {
  int64_t nanoseconds = length.count();
  void *argument = &nanoseconds;
  EXPECT_EQ(runtime::cuda::findDriverFunction<PFN_cuLaunchKernel_v4000>("cuLaunchKernel")(
                static_cast<CUfunction>(kernel), sms, 1, 1, 640, 1, 1, heldSharedBytes,
                static_cast<CUstream>(stream.get()), &argument, nullptr),
            CUDA_SUCCESS);
}
#else
std::shared_ptr<void> fillGpuMemory() { std::abort(); }
SmHolder::SmHolder() { std::abort(); }
void SmHolder::hold(int /*sms*/, std::chrono::nanoseconds /*length*/) const { std::abort(); }
Graph::Graph(const Member & /*member*/, const std::function<void()> & /*enqueue*/) { std::abort(); }
void Graph::replay() const { std::abort(); }
void enqueueOnHost(tpo_stream_t /*stream*/, std::function<void()> /*action*/) { std::abort(); }
bool isHopper() { std::abort(); }
void synchronizeGpu() { std::abort(); }
void loadModule() { std::abort(); }
#endif

namespace {

/// Loaded privately, as PyTorch's copy is.
void *findInNccl(const char *name) {
  static void *const library = dlopen("libnccl.so.2", RTLD_NOW | RTLD_LOCAL);
  if (!library)
    throw Error(ErrorKind::Unsupported, "NCCL is not installed");
  return dlsym(library, name);
}

template <typename... Arguments>
void callNccl(const char *name, Arguments... arguments) {
  if (const int result = reinterpret_cast<int (*)(Arguments...)>(findInNccl(name))(arguments...))
    throw Error(ErrorKind::Device, name, " returned ", result);
}

} // namespace

EngineNccl::EngineNccl(const Exchange &exchange, int rank)
    : size(exchange.size), backend(harness::createBackend(TPO_DEVICE_CUDA)),
      ones(backend->allocate(count * sizeof(int32_t))),
      sums(backend->allocate(count * sizeof(int32_t))) {
  poseAsHost(getpid());
  using Id = std::array<char, 128>;
  Id id{};
  if (rank == 0)
    callNccl("ncclGetUniqueId", &id);
  std::vector<Id> ids(size);
  exchange.allGather(rank, &id, ids.data(), sizeof(Id));
  callNccl("ncclCommInitRank", &communicator, size, ids.front(), rank);
  // NCCL has read it for good, and tpo may see the one host that there is.
  unsetenv("NCCL_HOSTID");

  backend->copy(ones.get(), std::vector<int32_t>(count, 1).data(), count * sizeof(int32_t));
  startAllReduce();
  expectAllReduced();
}

EngineNccl::~EngineNccl() {
  if (aborts == 0)
    callNccl("ncclCommDestroy", communicator);
}

void EngineNccl::abort(void *self) {
  auto &engine = *static_cast<EngineNccl *>(self);
  ++engine.aborts;
  callNccl("ncclCommAbort", engine.communicator);
}

bool EngineNccl::canRevoke() { return findInNccl("ncclCommRevoke") != nullptr; }

void EngineNccl::startAllReduce() {
  constexpr int int32 = 2;
  constexpr int sum = 0;
  backend->fillWithNaN(sums.get(), count * sizeof(int32_t));
  callNccl("ncclAllReduce", ones.get(), sums.get(), size_t{count}, int32, sum, communicator,
           backend->stream());
}

void EngineNccl::expectAllReduced() {
  std::vector<int32_t> values(count);
  backend->synchronize();
  backend->copy(values.data(), sums.get(), count * sizeof(int32_t));
  EXPECT_EQ(std::ranges::count(values, size), count);
}

} // namespace tpo::test
