tpo_add_gtest(NetworkTests
  SOURCES CalibrationTest.cpp DiagnosisTest.cpp ExpertsTest.cpp ModelTest.cpp NcclLogTest.cpp
    UnitsTest.cpp
  LIBRARIES TpoNetwork)

# Built only by name, with Clang and its sanitizer runtimes. It compiles the library's sources again,
# so that they are instrumented too.
if(CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  get_target_property(sources TpoNetwork SOURCES)
  list(TRANSFORM sources PREPEND ${PROJECT_SOURCE_DIR}/lib/Network/)
  add_executable(NcclLogFuzzer EXCLUDE_FROM_ALL NcclLogFuzzer.cpp ${sources})
  set_target_properties(NcclLogFuzzer PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/test/bin)
  target_include_directories(NcclLogFuzzer PRIVATE
    $<TARGET_PROPERTY:TpoNetwork,INCLUDE_DIRECTORIES>)
  set(sanitizers -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all)
  target_compile_options(NcclLogFuzzer PRIVATE -O1 -D_GLIBCXX_ASSERTIONS ${sanitizers})
  target_link_options(NcclLogFuzzer PRIVATE ${sanitizers})
endif()
