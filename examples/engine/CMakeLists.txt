# A project of its own, as an engine's would be:
#   cmake --install build --component runtime --prefix PREFIX
#   cmake -S examples/engine -B build-engine -DCMAKE_PREFIX_PATH=PREFIX
cmake_minimum_required(VERSION 3.20)
project(tpo-engine-example LANGUAGES CXX)

if(NOT TARGET tpo::runtime)
  find_package(tpo 0.1 REQUIRED)
endif()

add_executable(tpo-engine-example Engine.cpp)
target_compile_features(tpo-engine-example PRIVATE cxx_std_20)
target_link_libraries(tpo-engine-example PRIVATE tpo::runtime)

find_package(CUDAToolkit QUIET)
if(CUDAToolkit_FOUND)
  target_compile_definitions(tpo-engine-example PRIVATE ENGINE_HAS_CUDA)
  target_link_libraries(tpo-engine-example PRIVATE CUDA::cudart_static)
endif()
