# The pages here come from the .td files and the kernels' descriptors. They are checked in so that
# they can be read without a build: the `tpo-docs` target rewrites them, and a test fails when one is
# out of date.
add_custom_target(tpo-docs)

# For a PAGE.md that a custom command writes into the build folder.
function(tpo_publish_page page)
  set(fresh ${CMAKE_CURRENT_BINARY_DIR}/${page}.md)
  set(checked_in ${CMAKE_CURRENT_SOURCE_DIR}/${page}.md)
  add_custom_target(tpo-docs-${page} ALL DEPENDS ${fresh})
  add_dependencies(tpo-docs tpo-docs-${page})
  add_custom_command(TARGET tpo-docs POST_BUILD
    COMMAND ${CMAKE_COMMAND} -E copy_if_different ${fresh} ${checked_in})
  add_test(NAME tpo-docs-is-current.${page}
    COMMAND ${CMAKE_COMMAND} -E compare_files ${fresh} ${checked_in})
endfunction()

# tpo_add_reference_page(PAGE TITLE FILE.td "FLAGS")
function(tpo_add_reference_page page title definitions flags)
  tpo_tablegen(tpo-docs-${page}-tablegen ${PROJECT_SOURCE_DIR}/${definitions} ${page}.raw "${flags}")
  set(fresh ${CMAKE_CURRENT_BINARY_DIR}/${page}.md)
  set(script ${PROJECT_SOURCE_DIR}/cmake/TidyReferencePage.cmake)
  add_custom_command(OUTPUT ${fresh}
    COMMAND ${CMAKE_COMMAND} -DINPUT=${page}.raw -DOUTPUT=${fresh} -DTITLE=${title}
      -DSOURCE=${definitions} -P ${script}
    DEPENDS tpo-docs-${page}-tablegen ${CMAKE_CURRENT_BINARY_DIR}/${page}.raw ${script}
    VERBATIM)
  tpo_publish_page(${page})
endfunction()

tpo_add_reference_page(tpo-dialect "The tpo dialect"
  dialects/Tpo/TpoOps.td "-gen-dialect-doc -dialect=tpo")
tpo_add_reference_page(sched-dialect "The sched dialect"
  dialects/Sched/SchedOps.td "-gen-dialect-doc -dialect=sched")
tpo_add_reference_page(tpo-passes "Passes that shard a graph"
  include/tpo/Transforms/Passes.td -gen-pass-doc)
tpo_add_reference_page(sched-passes "Passes that schedule a graph"
  include/tpo/Scheduling/Passes.td -gen-pass-doc)

add_executable(KernelPage KernelPage.cpp)
set_target_properties(KernelPage PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(KernelPage PRIVATE TpoPlan)
add_custom_command(OUTPUT kernels.md COMMAND KernelPage kernels.md DEPENDS KernelPage VERBATIM)
tpo_publish_page(kernels)
