#include "device/cuda/Context.h"
#include "kernels/Kernels.h"

namespace tpo::runtime::cuda {

Launcher prepareKernel(Context &context, const Arguments &shapes) {
  return kernels::prepareByName(context, shapes);
}

} // namespace tpo::runtime::cuda
