# wgmma and setmaxnreg exist only in this one architecture.
set(thin_kernel ../../kernels/gemm/cuda/ThinKernel.cu)
add_library(TpoFusedKernels OBJECT
  fused/Bf16.cu fused/DirectBf16.cu fused/DirectF16.cu fused/F16.cu ${thin_kernel})
set_target_properties(TpoFusedKernels PROPERTIES CUDA_ARCHITECTURES OFF)
target_compile_options(TpoFusedKernels PRIVATE
  -gencode=arch=compute_90a,code=sm_90a --expt-relaxed-constexpr)
target_compile_definitions(TpoFusedKernels PRIVATE NDEBUG)
target_include_directories(TpoFusedKernels PRIVATE ../..)
target_include_directories(TpoFusedKernels SYSTEM PRIVATE ${CUTLASS_INCLUDE_DIR})

tpo_kernel_sources(kernels cuda)
list(REMOVE_ITEM kernels ${thin_kernel})
add_library(TpoCuda STATIC
  ChosenRows.cu ColumnSums.cu CudaDevice.cpp CudaKernels.cpp Guards.cu Sequences.cu
  exchange/Exchanger.cpp exchange/Pull.cu exchange/Push.cu
  fused/FusedGemm.cpp fused/Launcher.cpp fused/MultiGemm.cpp jit/DiskCache.cpp jit/Jit.cpp
  peer/Bypass.cpp peer/Sharing.cpp peer/WaitKernel.cu ${kernels} $<TARGET_OBJECTS:TpoFusedKernels>)
# NVTX needs dlopen. CUDA::nvrtc would bring in the driver, which a machine with no GPU lacks.
target_link_libraries(TpoCuda
  PUBLIC TpoDevice CUDA::cudart_static CUDA::cublasLt ${CUDA_nvrtc_LIBRARY} ${CUDNN_LIBRARY}
  PRIVATE ${CMAKE_DL_LIBS})
target_include_directories(TpoCuda SYSTEM
  PUBLIC ${CUDNN_INCLUDE_DIR} PRIVATE ${CUDNN_FRONTEND_INCLUDE_DIR})

# The frontend's headers are large, and its time goes to cuDNN itself.
set_source_files_properties(../../kernels/attention/cuda/AttentionGraph.cpp PROPERTIES
  COMPILE_DEFINITIONS CUDNN_FRONTEND_SKIP_JSON_LIB
  COMPILE_OPTIONS "-O1;-ffunction-sections")

add_library(tpo-cuda MODULE module/Module.cpp)
target_link_libraries(tpo-cuda PRIVATE TpoCuda)
target_link_options(tpo-cuda PRIVATE
  LINKER:--no-undefined LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/module/exports.map)
