cmake_minimum_required(VERSION 3.25)
project(tpo VERSION 0.1.0 LANGUAGES C CXX)

include(cmake/Common.cmake)
option(TPO_COMPILER "Build the compiler, which needs MLIR 22" ON)

add_subdirectory(runtime)
if(TPO_COMPILER)
  include(cmake/Mlir.cmake)
  add_subdirectory(dialects)
  add_subdirectory(lib)
endif()
add_subdirectory(tools)
add_subdirectory(benchmarks)

include(CTest)
if(BUILD_TESTING)
  add_subdirectory(test)
endif()
