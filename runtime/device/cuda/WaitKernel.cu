// A wait for beacons that no other kernel polls for itself.
#include "device/cuda/InKernelWait.cuh"
#include "device/cuda/Packet.cuh"
#include "device/cuda/RowKernels.h"

namespace tpo::runtime::cuda {
namespace {

struct Parameters {
  CounterValue gates[plan::maxRanks];
  int count;
  const uint32_t *abortFlag;
};

__global__ void awaitGatesKernel(const __grid_constant__ Parameters call) {
  for (int index = threadIdx.x; index < call.count; index += warpLanes)
    awaitGate(call.gates[index], call.abortFlag);
}

} // namespace

void launchAwaitGates(const Gates &gates, Queue queue) {
  Parameters parameters{.count = static_cast<int>(gates.size()), .abortFlag = queue.abortFlag};
  std::copy(gates.begin(), gates.end(), parameters.gates);
  launchKernel<awaitGatesKernel>(1, warpLanes, 0, queue, parameters, Start::InTurn);
}

void loadAwaitGatesKernel() { loadKernel(awaitGatesKernel); }

} // namespace tpo::runtime::cuda
