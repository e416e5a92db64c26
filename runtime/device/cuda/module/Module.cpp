#include "device/cuda/module/Module.h"

#include "device/cuda/CudaDevice.h"
#include "tpo/tpo.h"

extern "C" const tpo::runtime::CudaModule tpoCudaModule{TPO_VERSION,
                                                        tpo::runtime::createCudaDevice};
