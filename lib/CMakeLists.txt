# tpo_embed_yaml(FOLDER OUTPUT)
# Writes a {name, text} initializer for each YAML file of a top-level folder, so that the tools need
# no data files.
function(tpo_embed_yaml folder output)
  file(GLOB paths CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${folder}/*.yaml)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${paths})
  set(entries "")
  foreach(path IN LISTS paths)
    cmake_path(GET path STEM LAST_ONLY name)
    file(READ ${path} text)
    string(APPEND entries "{\"${name}\", R\"yaml(${text})yaml\"},\n")
  endforeach()
  file(CONFIGURE OUTPUT ${output} CONTENT "@entries@" @ONLY)
endfunction()

# A private header of another folder is named from here, as "Transforms/Graph.h".
include_directories(.)

add_subdirectory(Import)
add_subdirectory(Transforms)
add_subdirectory(Conversion)
add_subdirectory(Scheduling)
add_subdirectory(Export)
add_subdirectory(Simulator)
add_subdirectory(Network)
add_subdirectory(Advisor)
add_subdirectory(Driver)
