find_program(LIT NAMES lit llvm-lit HINTS ${LLVM_TOOLS_BINARY_DIR} REQUIRED)
# conda-forge keeps the test tools out of bin.
find_program(FILECHECK FileCheck
  HINTS ${LLVM_TOOLS_BINARY_DIR} ${LLVM_TOOLS_BINARY_DIR}/../libexec/llvm REQUIRED)
cmake_path(GET FILECHECK PARENT_PATH TEST_TOOLS_DIR)

add_executable(swish-slopes SwishSlopes.cpp)
target_compile_features(swish-slopes PRIVATE cxx_std_17)
target_include_directories(swish-slopes PRIVATE ${runtime_headers})

configure_file(lit.site.cfg.py.in lit.site.cfg.py @ONLY)
add_test(NAME lit COMMAND ${LIT} --verbose ${CMAKE_CURRENT_BINARY_DIR})
