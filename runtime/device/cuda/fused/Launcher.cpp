#include "device/cuda/fused/Launcher.h"

namespace tpo::runtime::cuda::fused {

Launcher::Launcher(plan::DType dtype)
    : dtype(dtype),
      encode(findDriverFunction<PFN_cuTensorMapEncodeTiled_v12000>("cuTensorMapEncodeTiled")) {}

Kernel Launcher::load(Kernel kernel) {
  check(cudaFuncSetAttribute(kernel.function, cudaFuncAttributeMaxDynamicSharedMemorySize,
                             kernel.sharedBytes),
        "load a GEMM kernel");
  check(cudaFuncSetAttribute(kernel.function, cudaFuncAttributePreferredSharedMemoryCarveout,
                             cudaSharedmemCarveoutMaxShared),
        "load a GEMM kernel");
  return kernel;
}

CUtensorMap Launcher::describeInput(const GemmCall &call, int boxRows) const {
  return describe(call.input, call.rows, boxRows, stepDepth);
}

CUtensorMap Launcher::describeWeight(const GemmCall &call, int64_t rows, int boxRows) const {
  const int64_t depth = call.input.columns;
  // The kernels only read the weight.
  void *const weight = const_cast<void *>(call.weight);
  return call.transposesWeight ? describe({weight, rows, rows}, depth, stepDepth, boxRows)
                               : describe({weight, depth, depth}, rows, boxRows, stepDepth);
}

CUtensorMap Launcher::describeOutput(const GemmCall &call) const {
  return describe(call.output, call.rows, warpRows, chunkColumns);
}

CUtensorMap Launcher::describe(const Matrix &matrix, int64_t rows, int boxRows,
                               int boxColumns) const {
  // A group with no rows still waits and announces, and a map cannot be empty.
  const std::array<cuuint64_t, 2> sizes = {static_cast<cuuint64_t>(matrix.columns),
                                           static_cast<cuuint64_t>(std::max<int64_t>(rows, 1))};
  const auto pitchBytes = static_cast<cuuint64_t>(matrix.pitch * 2);
  const std::array<cuuint32_t, 2> box = {static_cast<cuuint32_t>(boxColumns),
                                         static_cast<cuuint32_t>(boxRows)};
  const std::array<cuuint32_t, 2> unitStrides = {1, 1};
  CUtensorMap map{};
  const CUresult status =
      encode(&map,
             dtype == plan::DType::F16 ? CU_TENSOR_MAP_DATA_TYPE_FLOAT16
                                       : CU_TENSOR_MAP_DATA_TYPE_BFLOAT16,
             2, matrix.data, sizes.data(), &pitchBytes, box.data(), unitStrides.data(),
             CU_TENSOR_MAP_INTERLEAVE_NONE,
             boxColumns == stepDepth ? CU_TENSOR_MAP_SWIZZLE_128B : CU_TENSOR_MAP_SWIZZLE_64B,
             CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (status != CUDA_SUCCESS)
    throw Error(ErrorKind::Device, "CUDA could not describe a matrix of ", rows, " x ",
                matrix.columns, " for TMA: driver error ", status);
  return map;
}

void Launcher::launch(const Kernel &kernel, int64_t pairs, void *parameters, cudaStream_t stream) {
  cudaLaunchAttribute early{};
  early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  early.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t configuration{static_cast<unsigned>(2 * pairs),
                                         static_cast<unsigned>(kernel.threads),
                                         static_cast<size_t>(kernel.sharedBytes),
                                         stream,
                                         &early,
                                         1};
  check(cudaLaunchKernelExC(&configuration, kernel.function, &parameters), "launch a fused GEMM");
}

} // namespace tpo::runtime::cuda::fused
