# Sets TPO_HAS_CUDA, and where it is true enables the CUDA language and finds the libraries.
set(TPO_CUDA AUTO CACHE STRING "Build the CUDA executor: AUTO, ON or OFF")
set_property(CACHE TPO_CUDA PROPERTY STRINGS AUTO ON OFF)

set(missing "")
if(NOT TPO_CUDA)
  set(missing "TPO_CUDA is off")
else()
  find_package(CUDAToolkit QUIET)
  # Behind a wrapper for nvcc, only the toolkit's bin folder is the real one.
  find_library(CUDNN_LIBRARY cudnn HINTS ${CUDAToolkit_LIBRARY_DIR}
    ${CUDAToolkit_BIN_DIR}/../lib64 ${CUDAToolkit_BIN_DIR}/../lib)
  # conda-forge keeps cuDNN outside the toolkit's own folders.
  cmake_path(GET CUDNN_LIBRARY PARENT_PATH cudnn_folder)
  find_path(CUDNN_INCLUDE_DIR cudnn.h HINTS ${CUDAToolkit_INCLUDE_DIRS} ${cudnn_folder}/../include)
  find_path(CUDNN_FRONTEND_INCLUDE_DIR cudnn_frontend.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
  find_path(CUTLASS_INCLUDE_DIR cutlass/cutlass.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
  if(NOT CUDAToolkit_FOUND OR NOT CUDAToolkit_NVCC_EXECUTABLE)
    set(missing "the CUDA toolkit was not found; set CUDAToolkit_ROOT")
  elseif(CUDAToolkit_VERSION VERSION_LESS 12.8 OR CUDAToolkit_VERSION_MAJOR GREATER 13)
    string(CONCAT missing "${CUDAToolkit_NVCC_EXECUTABLE} is CUDA ${CUDAToolkit_VERSION}, but tpo "
      "needs CUDA 12.8, 12.9 or 13; set CUDAToolkit_ROOT to one of those")
  elseif(NOT CUDNN_LIBRARY OR NOT CUDNN_INCLUDE_DIR)
    set(missing "cuDNN was not found; set CUDNN_LIBRARY and CUDNN_INCLUDE_DIR")
  elseif(NOT CUDNN_FRONTEND_INCLUDE_DIR)
    set(missing "the cuDNN frontend's headers were not found; set CUDNN_FRONTEND_INCLUDE_DIR")
  elseif(NOT CUTLASS_INCLUDE_DIR)
    set(missing "CUTLASS's headers were not found; set CUTLASS_INCLUDE_DIR")
  endif()
endif()

if(missing)
  if(TPO_CUDA AND NOT TPO_CUDA STREQUAL "AUTO")
    message(FATAL_ERROR "Cannot build the CUDA executor: ${missing}")
  endif()
  message(STATUS "Building without the CUDA executor: ${missing}")
  set(TPO_HAS_CUDA OFF CACHE INTERNAL "")
  return()
endif()
set(TPO_HAS_CUDA ON CACHE INTERNAL "")

if(NOT CMAKE_CUDA_COMPILER)
  set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
endif()
# The last one also ships as PTX, for later GPUs.
set(CMAKE_CUDA_ARCHITECTURES 80-real 89-real 90-real 100 CACHE STRING "GPU architectures")
enable_language(CUDA)
# CMake learned nvcc's flag for C++20 in 3.25.2.
if(CMAKE_VERSION VERSION_LESS 3.25.2)
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
endif()
set(CMAKE_CUDA_STANDARD 20)
# Targets link CUDA::cudart_static, which is found by its whole path.
set(CMAKE_CUDA_RUNTIME_LIBRARY None)
add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:--Werror=all-warnings>"
  "$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-Wall,-Wextra,-Wno-missing-field-initializers,-Werror>")
