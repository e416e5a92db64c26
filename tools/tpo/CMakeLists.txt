# What tpo-selftest shares with it.
tpo_add_compiler_library(TpoCommand SOURCES Command.cpp LIBRARIES TpoImport TpoProgram TpoSimulator)
target_include_directories(TpoCommand INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})

set(commands Advise.cpp Calibrate.cpp Compile.cpp Network.cpp Operator.cpp Search.cpp Simulate.cpp)
tpo_add_compiler_tool(tpo
  SOURCES ${commands} JobFiles.cpp JobOptions.cpp LinkOptions.cpp Main.cpp
  LIBRARIES TpoCommand TpoReports)
# Commands have flags of the same names.
set_property(SOURCE ${commands} PROPERTY SKIP_UNITY_BUILD_INCLUSION ON)
