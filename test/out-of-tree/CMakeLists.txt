# Installs tpo, builds examples/out-of-tree against that tree alone, and runs the example's tests.
set(prefix ${CMAKE_CURRENT_BINARY_DIR}/prefix)
set(example ${CMAKE_CURRENT_BINARY_DIR}/example)

add_test(NAME out-of-tree.install
  COMMAND ${CMAKE_COMMAND} -DBUILD=${PROJECT_BINARY_DIR} -DPREFIX=${prefix}
    -P ${CMAKE_CURRENT_SOURCE_DIR}/Install.cmake)

set(settings -Dtpo_ROOT=${prefix} -DCMAKE_EXPORT_COMPILE_COMMANDS=ON -DLIT=${TPO_LIT})
foreach(name IN ITEMS C_COMPILER CXX_COMPILER CXX_COMPILER_LAUNCHER CXX_FLAGS EXE_LINKER_FLAGS
    PREFIX_PATH)
  string(REPLACE ";" "$<SEMICOLON>" value "${CMAKE_${name}}")
  list(APPEND settings "-DCMAKE_${name}=${value}")
endforeach()
if(TPO_HAS_CUDA)
  list(APPEND settings -DCMAKE_CUDA_COMPILER=${CMAKE_CUDA_COMPILER}
    -DCMAKE_CUDA_HOST_COMPILER=${CMAKE_CUDA_HOST_COMPILER})
endif()
add_test(NAME out-of-tree.build
  COMMAND ${CMAKE_CTEST_COMMAND} --build-and-test ${PROJECT_SOURCE_DIR}/examples/out-of-tree ${example}
    --build-generator ${CMAKE_GENERATOR} --build-noclean --build-options ${settings})

add_test(NAME out-of-tree.test
  COMMAND ${CMAKE_CTEST_COMMAND} --test-dir ${example} --output-on-failure --no-tests=error)

add_test(NAME out-of-tree.refusals
  COMMAND ${CMAKE_COMMAND} -DCONFIG=${PROJECT_SOURCE_DIR}/cmake/tpoConfig.cmake
    -P ${CMAKE_CURRENT_SOURCE_DIR}/Refusals.cmake)

set_tests_properties(out-of-tree.install PROPERTIES FIXTURES_SETUP installed)
set_tests_properties(out-of-tree.build PROPERTIES FIXTURES_REQUIRED installed FIXTURES_SETUP example)
set_tests_properties(out-of-tree.test PROPERTIES FIXTURES_REQUIRED example)
