# An opt tool with one op, one pass and one strategy of its own, and a library with one kernel,
# built against an installed tpo. docs/extending.md walks through it.
#   cmake --install build --prefix PREFIX
#   cmake -S examples/out-of-tree -B build-example -DCMAKE_PREFIX_PATH=PREFIX
#   cmake --build build-example && ctest --test-dir build-example
cmake_minimum_required(VERSION 3.25)
project(tpo-out-of-tree-example LANGUAGES C CXX)

find_package(tpo 0.1 REQUIRED COMPONENTS compiler runtime)

set(LLVM_TARGET_DEFINITIONS ExampleOps.td)
mlir_tablegen(ExampleDialect.h.inc -gen-dialect-decls -dialect=example
  EXTRA_INCLUDES ${tpo_INCLUDE_DIRS})
mlir_tablegen(ExampleDialect.cpp.inc -gen-dialect-defs -dialect=example
  EXTRA_INCLUDES ${tpo_INCLUDE_DIRS})
mlir_tablegen(ExampleOps.h.inc -gen-op-decls EXTRA_INCLUDES ${tpo_INCLUDE_DIRS})
mlir_tablegen(ExampleOps.cpp.inc -gen-op-defs EXTRA_INCLUDES ${tpo_INCLUDE_DIRS})

add_executable(example-opt
  EdgesStrategy.cpp ExampleOps.cpp LowerSwiGlu.cpp Main.cpp ${TABLEGEN_OUTPUT})
target_include_directories(example-opt SYSTEM PRIVATE ${PROJECT_BINARY_DIR})
target_link_libraries(example-opt PRIVATE tpo::compiler)

include(CheckLanguage)
check_language(CUDA)
if(CMAKE_CUDA_COMPILER)
  enable_language(CUDA)
endif()

# The kernel needs only the types of the C API's header.
set(runtime_headers $<TARGET_PROPERTY:tpo::runtime,INTERFACE_INCLUDE_DIRECTORIES>)
add_library(example-targets MODULE SwishCpu.cpp Targets.cpp)
target_compile_features(example-targets PRIVATE cxx_std_17)
target_include_directories(example-targets PRIVATE ${runtime_headers})
if(CMAKE_CUDA_COMPILER)
  find_package(CUDAToolkit REQUIRED)
  set_target_properties(example-targets PROPERTIES
    CUDA_ARCHITECTURES "80;90" CUDA_RUNTIME_LIBRARY None)
  target_link_libraries(example-targets PRIVATE CUDA::cudart_static)
  target_sources(example-targets PRIVATE SwishCuda.cu)
  target_compile_definitions(example-targets PRIVATE EXAMPLE_HAS_CUDA)
endif()

enable_testing()
add_subdirectory(test)
