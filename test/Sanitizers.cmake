# `cmake --build BUILD --target check-sanitizers` builds and runs the sanitized tests, and gives each
# fuzzer a short run. They need Clang and its runtimes, and are no part of `all`.
add_custom_target(check-sanitizers)
set(TPO_FUZZ_FLAGS -O0 CACHE STRING "With -O1, the fuzzers take longer to build and run faster")

# Makes an executable whose copy of each library in ARGN is instrumented. Those objects take the
# place of the libraries' own, and whatever else is linked stays as it was built.
#
# A library becomes one translation unit, which compiles ten times faster than its files do. So its
# file-local names must differ.
function(_tpo_add_sanitized name sanitizers)
  add_executable(${name} EXCLUDE_FROM_ALL)
  set_target_properties(${name} PROPERTIES UNITY_BUILD OFF)
  foreach(library IN LISTS ARGN)
    set(folder $<TARGET_PROPERTY:${library},SOURCE_DIR>)
    set(sources $<FILTER:$<TARGET_PROPERTY:${library},SOURCES>,EXCLUDE,^/>)
    set(whole ${CMAKE_CURRENT_BINARY_DIR}/${name}-${library}.cc)
    file(GENERATE OUTPUT ${whole}
      CONTENT "#include \"${folder}/$<JOIN:${sources},\"\n#include \"${folder}/>\"\n")
    target_sources(${name} PRIVATE ${whole})
    target_include_directories(${name} PRIVATE $<TARGET_PROPERTY:${library},INCLUDE_DIRECTORIES>)
    target_compile_definitions(${name} PRIVATE $<TARGET_PROPERTY:${library},COMPILE_DEFINITIONS>)
  endforeach()
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/test)
  set(flags -fsanitize=${sanitizers} -fno-sanitize-recover=all)
  target_compile_options(${name} PRIVATE -w -D_GLIBCXX_ASSERTIONS ${flags}
    -fsanitize-ignorelist=${CMAKE_CURRENT_FUNCTION_LIST_DIR}/sanitizer-ignorelist.txt)
  target_link_options(${name} PRIVATE ${flags})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/test/bin)
endfunction()

# tpo_add_sanitized_tests(NAME SANITIZERS ... INSTRUMENT libraries... TESTS executables...
#                         LIBRARIES ... FILTER ... DEPENDS ...)
function(tpo_add_sanitized_tests name)
  if(NOT CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
    return()
  endif()
  cmake_parse_arguments(ARG "" "SANITIZERS;FILTER" "INSTRUMENT;TESTS;LIBRARIES;DEPENDS" ${ARGN})
  _tpo_add_sanitized(${name} ${ARG_SANITIZERS} ${ARG_INSTRUMENT})
  target_compile_options(${name} PRIVATE -O0)
  # Linked behind the instrumented objects, whose copies of inline functions then win.
  add_library(${name}Cases STATIC EXCLUDE_FROM_ALL)
  foreach(test IN LISTS ARG_TESTS)
    target_sources(${name}Cases PRIVATE $<TARGET_OBJECTS:${test}>)
  endforeach()
  set_target_properties(${name}Cases PROPERTIES LINKER_LANGUAGE CXX)
  target_link_libraries(${name} PRIVATE $<LINK_LIBRARY:WHOLE_ARCHIVE,${name}Cases> ${ARG_LIBRARIES}
    GTest::gmock GTest::gtest_main)

  # ThreadSanitizer refuses a fork of a process in which OpenBLAS has started threads.
  add_custom_target(check-${name} VERBATIM
    COMMAND ${CMAKE_COMMAND} -E env OPENBLAS_NUM_THREADS=1
      $<TARGET_FILE:${name}> --gtest_brief=1 --gtest_filter=${ARG_FILTER})
  add_dependencies(check-${name} ${ARG_DEPENDS})
  add_dependencies(check-sanitizers check-${name})
endfunction()

# tpo_add_fuzzer(NAME LIBRARY ... SOURCES ... SEEDS folder SECONDS ...)
function(tpo_add_fuzzer name)
  if(NOT CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
    return()
  endif()
  cmake_parse_arguments(ARG "" "LIBRARY;SEEDS;SECONDS" "SOURCES" ${ARGN})
  _tpo_add_sanitized(${name} fuzzer,address,undefined ${ARG_LIBRARY})
  target_compile_options(${name} PRIVATE ${TPO_FUZZ_FLAGS}
    -fno-sanitize-coverage=stack-depth,trace-cmp
    -fsanitize-coverage-ignorelist=${CMAKE_CURRENT_FUNCTION_LIST_DIR}/sanitizer-ignorelist.txt)
  target_sources(${name} PRIVATE ${ARG_SOURCES})
  target_link_libraries(${name} PRIVATE TpoSupport)

  # It writes what it finds to the first folder, and an input that fails beside that.
  set(corpus ${CMAKE_CURRENT_BINARY_DIR}/${name}-corpus)
  set(quick_options ASAN_OPTIONS=malloc_context_size=0:detect_stack_use_after_return=0)
  add_custom_target(check-${name} VERBATIM
    COMMAND ${CMAKE_COMMAND} -E rm -rf ${corpus}
    COMMAND ${CMAKE_COMMAND} -E make_directory ${corpus}
    COMMAND ${CMAKE_COMMAND} -E env ${quick_options}
      $<TARGET_FILE:${name}> -seed=1 -max_total_time=${ARG_SECONDS} -timeout=60 -verbosity=0
      -print_funcs=0 -print_final_stats=1 ${corpus} ${CMAKE_CURRENT_SOURCE_DIR}/${ARG_SEEDS})
  add_dependencies(check-sanitizers check-${name})
endfunction()
