#include "kernels/gemm/cuda/ThinGemm.h"

#include "device/cuda/Queue.h"
#include "support/Arithmetic.h"

namespace tpo::runtime::cuda {
namespace {

/// Half of an SM's, so that the next GEMM can load its weights beside this one.
constexpr int ringBytes = 110 << 10;

} // namespace

ThinGemm::ThinGemm(plan::DType dtype) : launcher(dtype) {
  for (size_t index = 0; index < kernels.size(); ++index)
    kernels[index] =
        fused::Launcher::load({thin::kernelFor(dtype, index), 0, thin::barrierBytes + ringBytes})
            .function;
}

bool ThinGemm::takes(const GemmCall &call) const {
  return call.rows <= thin::rowCapacities.back() && !call.transposesWeight && isWide(call.input) &&
         isWide(call.output) && isWide(call.weight) &&
         call.output.columns <= int64_t{sms} * thin::mostSlabs * thin::slabColumns;
}

void ThinGemm::launch(const GemmCall &call, bool isWeightSettled, cudaStream_t stream) const {
  const auto *const capacity = std::ranges::lower_bound(thin::rowCapacities, call.rows);
  const int columns = static_cast<int>(call.output.columns);
  const int depthSteps = static_cast<int>(ceilDiv(call.input.columns, fused::stepDepth));
  // Wide tiles read the input less often, but too few of them would leave SMs idle.
  const int slabs =
      columns * thin::mostSplits > sms * thin::mostSlabs * thin::slabColumns ? thin::mostSlabs : 1;
  const int width = slabs * thin::slabColumns;
  const int tiles = static_cast<int>(ceilDiv(columns, width));
  const int splits = std::clamp(sms / tiles, 1, std::min(thin::mostSplits, depthSteps));
  const int stageBytes = thin::stageBytesFor(width, *capacity);
  const int stages = std::min(
      {ringBytes / stageBytes, thin::mostStages, static_cast<int>(ceilDiv(depthSteps, splits))});
  const int sumBytes = *capacity * (width + thin::sumPadding) * int{sizeof(float)};
  thin::Parameters parameters{.input = launcher.describeInput(call, *capacity),
                              .weight = launcher.describeWeight(call, columns, width),
                              .bias = call.bias,
                              .output = call.output.data,
                              .outputPitch = call.output.pitch,
                              .rows = static_cast<int>(call.rows),
                              .columns = columns,
                              .depthSteps = depthSteps,
                              .slabs = slabs,
                              .splits = splits,
                              .stages = stages};

  std::array<cudaLaunchAttribute, 2> attributes{};
  attributes[0].id = cudaLaunchAttributeClusterDimension;
  attributes[0].val.clusterDim = {static_cast<unsigned>(splits), 1, 1};
  attributes[1].id = cudaLaunchAttributeProgrammaticStreamSerialization;
  attributes[1].val.programmaticStreamSerializationAllowed = isWeightSettled ? 1 : 0;
  const cudaLaunchConfig_t configuration{
      static_cast<unsigned>(tiles * splits),
      static_cast<unsigned>(thin::threadsFor(slabs)),
      static_cast<size_t>(thin::barrierBytes + std::max(stages * stageBytes, sumBytes)),
      stream,
      attributes.data(),
      attributes.size()};
  void *argument = &parameters;
  check(cudaLaunchKernelExC(&configuration, kernels[capacity - thin::rowCapacities.begin()],
                            &argument),
        "launch a GEMM");
}

} // namespace tpo::runtime::cuda
