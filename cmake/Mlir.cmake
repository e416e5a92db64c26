# Finds MLIR and defines how the compiler's libraries and tools are built against it.
include_guard(GLOBAL)

find_package(Threads REQUIRED)
find_package(MLIR REQUIRED CONFIG HINTS /usr/lib/llvm-22/lib/cmake/mlir)
if(NOT LLVM_VERSION_MAJOR EQUAL 22)
  message(FATAL_ERROR "${MLIR_DIR} holds MLIR ${LLVM_PACKAGE_VERSION}; set MLIR_DIR to MLIR 22")
endif()
include(${CMAKE_CURRENT_LIST_DIR}/PrepareMlir.cmake)

# A static tool runs on a machine with an older glibc. Sanitizers and some toolchains rule it out.
include(CheckCXXSourceCompiles)
block()
  set(CMAKE_REQUIRED_LINK_OPTIONS -static)
  set(CMAKE_REQUIRED_LIBRARIES LLVMSupport)
  check_cxx_source_compiles("#include <string>\nint main() { return std::stoi(\"0\"); }"
    TPO_STATIC_TOOLS)
endblock()

# SYSTEM keeps warnings and clang-tidy out of MLIR and of the generated .inc files.
add_library(TpoLlvmHeaders INTERFACE)
target_include_directories(TpoLlvmHeaders SYSTEM INTERFACE
  "$<BUILD_INTERFACE:${MLIR_INCLUDE_DIRS};${LLVM_INCLUDE_DIRS}>")
add_library(TpoCompilerHeaders INTERFACE)
target_link_libraries(TpoCompilerHeaders INTERFACE TpoLlvmHeaders)
target_include_directories(TpoCompilerHeaders INTERFACE
  "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include;${PROJECT_SOURCE_DIR}/dialects>")
target_include_directories(TpoCompilerHeaders SYSTEM INTERFACE
  "$<BUILD_INTERFACE:${PROJECT_BINARY_DIR}/dialects;${PROJECT_BINARY_DIR}>")

function(_tpo_use_mlir target)
  target_link_libraries(${target} PUBLIC TpoCompilerHeaders)
  if(NOT CMAKE_BUILD_TYPE)
    target_compile_options(${target} PRIVATE -O1)
  endif()
  if(NOT LLVM_ENABLE_RTTI)
    target_compile_options(${target} PRIVATE -fno-rtti)
  endif()
endfunction()

file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/MlirPch.cpp CONTENT "")
add_library(TpoMlirPch OBJECT ${PROJECT_BINARY_DIR}/MlirPch.cpp)
_tpo_use_mlir(TpoMlirPch)
target_precompile_headers(TpoMlirPch PRIVATE
  <llvm/ADT/TypeSwitch.h>
  <llvm/Support/FormatVariadic.h>
  <mlir/Dialect/Func/IR/FuncOps.h>
  <mlir/IR/Builders.h>
  <mlir/IR/BuiltinOps.h>
  <mlir/IR/DialectImplementation.h>
  <mlir/IR/PatternMatch.h>
  <mlir/Pass/Pass.h>
  <mlir/Pass/PassManager.h>)

# tpo_tablegen(TARGET FILE.td OUTPUT "FLAGS" [OUTPUT "FLAGS"]...)
# Outputs land in the current binary directory. Include them as "Tpo/TpoOps.h.inc" from a dialect,
# and by their whole path, as "lib/Transforms/Passes.h.inc", from elsewhere.
function(tpo_tablegen target definitions)
  set(LLVM_TARGET_DEFINITIONS ${definitions})
  set(includes ${MLIR_INCLUDE_DIRS} ${PROJECT_SOURCE_DIR}/dialects ${PROJECT_SOURCE_DIR}/include)
  list(TRANSFORM includes PREPEND -I)
  set(pairs ${ARGN})
  while(pairs)
    list(POP_FRONT pairs output flags)
    separate_arguments(flags)
    mlir_tablegen(${output} ${flags} ${includes})
  endwhile()
  add_custom_target(${target} DEPENDS ${TABLEGEN_OUTPUT})
endfunction()

# tpo_add_compiler_library(NAME SOURCES ... [LIBRARIES ...] [DEPENDS tablegen targets...])
function(tpo_add_compiler_library name)
  cmake_parse_arguments(ARG "" "" "SOURCES;LIBRARIES;DEPENDS" ${ARGN})
  add_library(${name} STATIC ${ARG_SOURCES})
  _tpo_use_mlir(${name})
  target_precompile_headers(${name} REUSE_FROM TpoMlirPch)
  target_link_libraries(${name} PUBLIC ${ARG_LIBRARIES})
  if(ARG_DEPENDS)
    add_dependencies(${name} ${ARG_DEPENDS})
  endif()
endfunction()

# tpo_add_compiler_tool(NAME SOURCES ... LIBRARIES ...)
function(tpo_add_compiler_tool name)
  cmake_parse_arguments(ARG "" "" "SOURCES;LIBRARIES" ${ARGN})
  add_executable(${name} ${ARG_SOURCES})
  _tpo_use_mlir(${name})
  target_precompile_headers(${name} REUSE_FROM TpoMlirPch)
  target_link_libraries(${name} PRIVATE ${ARG_LIBRARIES})
  target_link_options(${name} PRIVATE LINKER:--gc-sections $<$<BOOL:${TPO_STATIC_TOOLS}>:-static>)
endfunction()
