# The runtime needs no LLVM, and configures by itself: cmake -S runtime -B build-runtime
cmake_minimum_required(VERSION 3.25)
project(tpo-runtime VERSION 0.1.0 LANGUAGES C CXX)

include(../cmake/Common.cmake)
if(PROJECT_IS_TOP_LEVEL)
  include(../cmake/Cuda.cmake)
endif()
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
find_package(Threads REQUIRED)

add_subdirectory(plan)
add_subdirectory(cpu)
if(TPO_HAS_CUDA)
  add_subdirectory(cuda)
endif()
add_subdirectory(transport)
add_subdirectory(core)
add_subdirectory(harness)
