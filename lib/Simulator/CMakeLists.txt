# The built-in profiles are compiled in, so that the tools need no data files.
file(GLOB profiles CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/clusters/*.yaml)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${profiles})
set(entries "")
foreach(profile IN LISTS profiles)
  cmake_path(GET profile STEM LAST_ONLY name)
  file(READ ${profile} text)
  string(APPEND entries "{\"${name}\", R\"yaml(${text})yaml\"},\n")
endforeach()
file(CONFIGURE OUTPUT BuiltinClusters.inc CONTENT "@entries@" @ONLY)

add_library(TpoSimulator STATIC
  Cluster.cpp FusedCost.cpp LinkCost.cpp ProfileWriter.cpp
  Simulator.cpp StepCost.cpp Timeline.cpp YamlTree.cpp)
target_include_directories(TpoSimulator PUBLIC ${PROJECT_SOURCE_DIR}/include)
target_include_directories(TpoSimulator SYSTEM
  PUBLIC ${LLVM_INCLUDE_DIRS} PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(TpoSimulator PUBLIC TpoNetwork TpoPlan LLVMSupport)
