#pragma once

#ifdef __CUDACC__
#define TPO_HOST_DEVICE __host__ __device__
#else
#define TPO_HOST_DEVICE
#endif
