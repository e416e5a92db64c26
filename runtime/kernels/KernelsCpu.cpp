#include "device/cpu/Context.h"
#include "kernels/Kernels.h"

namespace tpo::runtime::cpu {

Launcher prepareKernel(Context &context, const Arguments &shapes) {
  return kernels::prepareByName(context, shapes);
}

} // namespace tpo::runtime::cpu
