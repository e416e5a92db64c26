# The runtime needs no LLVM, and configures by itself: cmake -S runtime -B build-runtime
cmake_minimum_required(VERSION 3.25)
project(tpo-runtime VERSION 0.1.0 LANGUAGES C CXX)

include(../cmake/Common.cmake)
if(PROJECT_IS_TOP_LEVEL)
  include(../cmake/Cuda.cmake)
endif()
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
find_package(Threads REQUIRED)

# A folder includes only those before it here, and kernels/ comes after device/. Its files go into
# the plan's library and the devices'.
include(kernels/Sources.cmake)
add_subdirectory(support)
add_subdirectory(plan)
add_subdirectory(device)
add_subdirectory(transport)
add_subdirectory(executor)
add_subdirectory(api)
add_subdirectory(harness)
include(Install.cmake)
