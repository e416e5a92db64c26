# Debian keeps OpenBLAS's headers in a folder named after its threading; conda-forge does not.
find_library(TPO_OPENBLAS_LIBRARY openblas REQUIRED)
find_path(TPO_OPENBLAS_INCLUDE_DIR openblas_config.h
  PATH_SUFFIXES openblas-pthread openblas-openmp openblas REQUIRED)

tpo_kernel_sources(kernels cpu)
add_library(TpoCpu STATIC Blas.cpp CpuDevice.cpp CpuKernels.cpp Elements.cpp Norm.cpp ${kernels})
target_include_directories(TpoCpu SYSTEM PRIVATE ${TPO_OPENBLAS_INCLUDE_DIR})
target_link_libraries(TpoCpu PUBLIC TpoDevice PRIVATE ${TPO_OPENBLAS_LIBRARY} Threads::Threads)
