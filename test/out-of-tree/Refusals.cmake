# CONFIG lies in the source tree, where no component is installed beside it.
cmake_minimum_required(VERSION 3.25)
cmake_path(GET CONFIG PARENT_PATH folder)

function(expect_refusal component expected)
  find_package(tpo QUIET COMPONENTS ${component} PATHS ${folder} NO_DEFAULT_PATH)
  if(tpo_FOUND OR NOT tpo_NOT_FOUND_MESSAGE STREQUAL expected)
    message(FATAL_ERROR "${component}: found is ${tpo_FOUND}, with '${tpo_NOT_FOUND_MESSAGE}'")
  endif()
endfunction()

expect_refusal(dialects "tpo has no component 'dialects'. Use runtime or compiler.")
expect_refusal(compiler "tpo's compiler is not installed there. Add it with \
`cmake --install BUILD --component compiler --prefix PREFIX`.")
