#include "harness/backend/Backend.h"
#include "harness/backend/CudaTasks.h"
#include "support/Error.h"

#include <cublas_v2.h>

namespace tpo::harness {
namespace {

void check(cudaError_t status, const char *action) {
  if (status == cudaErrorMemoryAllocation)
    throw Error(ErrorKind::OutOfMemory, "the GPU ran out of memory while ", action,
                "; free some, or compile with a smaller --max-tokens");
  if (status != cudaSuccess)
    throw Error(ErrorKind::Device, "CUDA failed while ", action, ": ", cudaGetErrorString(status));
}

void check(cublasStatus_t status, const char *action) {
  if (status != CUBLAS_STATUS_SUCCESS)
    throw Error(ErrorKind::Device, "cuBLAS failed while ", action, ": ",
                cublasGetStatusString(status));
}

class CudaBackend final : public Backend {
public:
  CudaBackend() {
    check(cudaStreamCreateWithFlags(&queue, cudaStreamNonBlocking), "creating a stream");
  }
  CudaBackend(const CudaBackend &) = delete;
  CudaBackend &operator=(const CudaBackend &) = delete;

  ~CudaBackend() override {
    if (blas)
      cublasDestroy(blas);
    cudaStreamDestroy(queue);
  }

  [[nodiscard]] int64_t freeBytes() const override {
    size_t available = 0;
    size_t total = 0;
    check(cudaMemGetInfo(&available, &total), "reading the free memory");
    return static_cast<int64_t>(available);
  }

  Buffer allocate(int64_t bytes) override {
    void *data = nullptr;
    check(cudaMalloc(&data, std::max<int64_t>(bytes, 1)), "allocating a tensor");
    return {data, [this](void *memory) {
              cudaStreamSynchronize(queue);
              cudaFree(memory);
            }};
  }

  [[nodiscard]] tpo_stream_t stream() const override { return queue; }
  void synchronize() override { check(cudaStreamSynchronize(queue), "running a stream"); }

  void fill(void *data, int64_t bytes, uint8_t value) override {
    if (bytes > 0)
      check(cudaMemsetAsync(data, value, bytes, queue), "filling a tensor");
  }

  void copy(void *destination, const void *source, int64_t bytes) override {
    if (bytes > 0)
      check(cudaMemcpyAsync(destination, source, bytes, cudaMemcpyDefault, queue), "copying");
    synchronize();
  }

  void sgemm(const Sgemm &call) override {
    if (!blas)
      startBlas();
    const float alpha = 1;
    const float beta = call.accumulate ? 1 : 0;
    const auto layout = [](bool isTransposed) { return isTransposed ? CUBLAS_OP_T : CUBLAS_OP_N; };
    // cuBLAS is column-major, so it is asked for output^T = right^T * left^T.
    check(cublasSgemm_64(blas, layout(call.transposeRight), layout(call.transposeLeft),
                         call.columns, call.rows, call.depth, &alpha, call.right, call.rightPitch,
                         call.left, call.leftPitch, &beta, call.output, call.outputPitch),
          "multiplying");
  }

  void forEach(int64_t count, const Task &task) override {
    check(launchTask(count, task, queue), "launching a kernel");
  }

private:
  void startBlas() {
    check(cublasCreate(&blas), "starting");
    check(cublasSetStream(blas, queue), "starting");
    // This mode never rounds f32 operands to TF32.
    check(cublasSetMathMode(blas, CUBLAS_DEFAULT_MATH), "starting");
  }

  cudaStream_t queue = nullptr;
  /// Made on first use, since only the reference multiplies.
  cublasHandle_t blas = nullptr;
};

} // namespace

std::unique_ptr<Backend> createCudaBackend() { return std::make_unique<CudaBackend>(); }

} // namespace tpo::harness
