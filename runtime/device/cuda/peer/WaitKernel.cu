// A wait for ready flags that no other kernel polls for itself.
#include "device/cuda/InKernelWait.cuh"
#include "device/cuda/Packet.cuh"
#include "device/cuda/peer/WaitKernel.h"
#include "plan/Plan.h"

namespace tpo::runtime::cuda {
namespace {

struct Parameters {
  CounterValue waits[plan::maxRanks];
  int count;
  const uint32_t *abortFlag;
};

__global__ void waitKernel(const __grid_constant__ Parameters call) {
  for (int index = threadIdx.x; index < call.count; index += warpLanes)
    spinUntil(call.waits[index], call.abortFlag);
}

} // namespace

void launchWaitKernel(const InKernelWaits &waits, Queue queue) {
  Parameters parameters{.count = static_cast<int>(waits.size()), .abortFlag = queue.abortFlag};
  std::copy(waits.begin(), waits.end(), parameters.waits);
  launchKernel<waitKernel>(1, warpLanes, 0, queue, parameters, Start::InTurn);
}

void loadWaitKernel() { loadKernel(waitKernel); }

} // namespace tpo::runtime::cuda
