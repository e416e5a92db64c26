#include "cuda/fused/FusedGemm.h"

#include "cuda/fused/Segments.h"

#include <limits>

namespace tpo::runtime::cuda {
namespace {

using fused::tileWidths;

/// For each width, the relative time of one step of a tile's depth; then of an epilogue. Only their
/// ratios matter, and those are the kernel's own. `tpo-bench fused` measures every width.
constexpr std::array<double, tileWidths.size()> stepCosts = {325, 373, 410, 491, 574, 665, 750};
constexpr double tileCost = 900;

int64_t ceilDiv(int64_t count, int64_t each) { return (count + each - 1) / each; }

} // namespace

std::unique_ptr<FusedGemm> FusedGemm::create(plan::DType dtype) {
  if (currentDeviceAttribute(cudaDevAttrComputeCapabilityMajor) != 9)
    return nullptr;
  return std::make_unique<FusedGemm>(dtype);
}

FusedGemm::FusedGemm(plan::DType dtype)
    : dtype(dtype),
      encode(findDriverFunction<PFN_cuTensorMapEncodeTiled_v12000>("cuTensorMapEncodeTiled")) {
  for (size_t index = 0; index < kernels.size(); ++index) {
    kernels[index] = dtype == plan::DType::F16 ? fused::f16Kernel(index) : fused::bf16Kernel(index);
    check(cudaFuncSetAttribute(kernels[index].function, cudaFuncAttributeMaxDynamicSharedMemorySize,
                               kernels[index].sharedBytes),
          "load the fused GEMM");
    check(cudaFuncSetAttribute(kernels[index].function,
                               cudaFuncAttributePreferredSharedMemoryCarveout,
                               cudaSharedmemCarveoutMaxShared),
          "load the fused GEMM");
  }
}

size_t FusedGemm::chooseWidth(const GemmCall &call, int sms) {
  const auto steps = static_cast<double>(ceilDiv(call.input.columns, fused::stepDepth));
  size_t best = 0;
  double leastCost = std::numeric_limits<double>::infinity();
  for (size_t index = 0; index < tileWidths.size(); ++index) {
    const int64_t tiles =
        ceilDiv(call.rows, fused::tileRows) * ceilDiv(call.output.columns, tileWidths[index]);
    const double cost =
        static_cast<double>(ceilDiv(tiles, sms / 2)) * ((steps * stepCosts[index]) + tileCost);
    if (cost < leastCost) {
      best = index;
      leastCost = cost;
    }
  }
  return best;
}

CUtensorMap FusedGemm::describe(const Matrix &matrix, int64_t rows, int boxRows,
                                int boxColumns) const {
  // A group with no rows still passes its gates and announces, and a map cannot be empty.
  const std::array<cuuint64_t, 2> sizes = {static_cast<cuuint64_t>(matrix.columns),
                                           static_cast<cuuint64_t>(std::max<int64_t>(rows, 1))};
  const auto pitchBytes = static_cast<cuuint64_t>(matrix.pitch * 2);
  const std::array<cuuint32_t, 2> box = {static_cast<cuuint32_t>(boxColumns),
                                         static_cast<cuuint32_t>(boxRows)};
  const std::array<cuuint32_t, 2> unitStrides = {1, 1};
  CUtensorMap map{};
  const CUresult status = encode(
      &map,
      dtype == plan::DType::F16 ? CU_TENSOR_MAP_DATA_TYPE_FLOAT16
                                : CU_TENSOR_MAP_DATA_TYPE_BFLOAT16,
      2, matrix.data, sizes.data(), &pitchBytes, box.data(), unitStrides.data(),
      CU_TENSOR_MAP_INTERLEAVE_NONE,
      boxColumns == fused::stepDepth ? CU_TENSOR_MAP_SWIZZLE_128B : CU_TENSOR_MAP_SWIZZLE_64B,
      CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (status != CUDA_SUCCESS)
    throw Error(ErrorKind::Device, "CUDA could not describe a matrix of ", rows, " x ",
                matrix.columns, " for TMA: driver error ", status);
  return map;
}

uint32_t FusedGemm::launch(const GemmCall &call, std::span<const GemmPart> parts, int sms,
                           size_t widthIndex, cudaStream_t stream) const {
  const int width = tileWidths[widthIndex];
  const int64_t depth = call.input.columns;
  const int64_t columns = call.output.columns;
  // The kernel only reads the weight.
  const Matrix weight{const_cast<void *>(call.weight), depth, depth};
  fused::Parameters parameters{
      .input = describe(call.input, call.rows, fused::blockRows, fused::stepDepth),
      .weight = describe(weight, columns, width / 2, fused::stepDepth),
      .output = describe(call.output, call.rows, fused::warpRows, fused::chunkColumns),
      .bias = call.bias,
      .columns = static_cast<int>(columns),
      .columnTiles = static_cast<int>(ceilDiv(columns, width)),
      .depthSteps = static_cast<int>(ceilDiv(depth, fused::stepDepth)),
      .segmentCount = static_cast<int>(parts.size())};
  for (size_t index = 0; index < parts.size(); ++index) {
    const plan::Range tiles = fused::rowTilesOf(parts, index, fused::tileRows);
    parameters.segments[index] = {static_cast<int>(tiles.begin), static_cast<int>(tiles.count),
                                  parts[index].gate.address, parts[index].gate.value,
                                  parts[index].done};
  }

  // No more pairs than the waves need, which leaves whole SMs to the other lanes.
  const int64_t tiles =
      std::max<int64_t>(ceilDiv(call.rows, fused::tileRows) * parameters.columnTiles, 1);
  const auto blocks = static_cast<unsigned>(2 * ceilDiv(tiles, ceilDiv(tiles, sms / 2)));

  const fused::Kernel &kernel = kernels[widthIndex];
  cudaLaunchAttribute early{};
  early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  early.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t configuration{blocks,
                                         static_cast<unsigned>(kernel.threads),
                                         static_cast<size_t>(kernel.sharedBytes),
                                         stream,
                                         &early,
                                         1};
  void *argument = &parameters;
  check(cudaLaunchKernelExC(&configuration, kernel.function, &argument), "launch a fused GEMM");
  return blocks * fused::mathWarps;
}

} // namespace tpo::runtime::cuda
