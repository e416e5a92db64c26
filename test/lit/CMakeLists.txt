find_program(TPO_LIT NAMES lit llvm-lit HINTS ${LLVM_TOOLS_BINARY_DIR} REQUIRED)
# conda-forge keeps the test tools out of bin.
find_program(TPO_FILECHECK FileCheck
  HINTS ${LLVM_TOOLS_BINARY_DIR} ${LLVM_TOOLS_BINARY_DIR}/../libexec/llvm REQUIRED)
cmake_path(GET TPO_FILECHECK PARENT_PATH TPO_TEST_TOOLS_DIR)

configure_file(lit.site.cfg.py.in lit.site.cfg.py @ONLY)
configure_file(tpo-lit.in ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/tpo-lit @ONLY)
add_test(NAME lit COMMAND ${TPO_LIT} --succinct --verbose ${CMAKE_CURRENT_BINARY_DIR})
