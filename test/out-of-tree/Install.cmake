# Installs BUILD to PREFIX by way of another folder, so that a path fixed at install time would show.
file(REMOVE_RECURSE ${PREFIX} ${PREFIX}-before-move)
foreach(component IN ITEMS compiler runtime tools)
  execute_process(
    COMMAND ${CMAKE_COMMAND} --install ${BUILD} --component ${component} --prefix ${PREFIX}-before-move
    OUTPUT_QUIET COMMAND_ERROR_IS_FATAL ANY)
endforeach()
file(RENAME ${PREFIX}-before-move ${PREFIX})

# The example would still build if the package pointed back into this checkout.
cmake_path(SET source NORMALIZE ${CMAKE_CURRENT_LIST_DIR}/../..)
file(GLOB_RECURSE scripts ${PREFIX}/*.cmake)
foreach(script IN LISTS scripts)
  file(READ ${script} text)
  foreach(folder IN ITEMS ${source} ${BUILD})
    string(FIND "${text}" ${folder} position)
    if(position GREATER -1)
      message(FATAL_ERROR "${script} names ${folder}; wrap that path in $<BUILD_INTERFACE:...>")
    endif()
  endforeach()
endforeach()
