#include "cuda/device/Module.h"

#include "cuda/CudaDevice.h"
#include "tpo/tpo.h"

extern "C" const tpo::runtime::CudaModule tpoCudaModule{TPO_VERSION,
                                                        tpo::runtime::createCudaDevice};
