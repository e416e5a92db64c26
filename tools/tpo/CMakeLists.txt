# What tpo-selftest shares with it.
tpo_add_compiler_library(TpoCommand
  SOURCES Command.cpp Output.cpp Prediction.cpp
  LIBRARIES TpoImport TpoProgram TpoSimulator)
target_include_directories(TpoCommand INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})

tpo_add_compiler_tool(tpo
  SOURCES AdviceJson.cpp AdviceReport.cpp Advise.cpp Calibrate.cpp Compile.cpp
    CompileReport.cpp JobFiles.cpp JobOptions.cpp JobSummary.cpp LinkOptions.cpp Main.cpp
    Network.cpp NetworkReport.cpp Operator.cpp Search.cpp Simulate.cpp Trace.cpp
    html/Charts.cpp html/Drawing.cpp html/Markup.cpp html/Report.cpp
  LIBRARIES MLIRParser TpoAdvisor TpoCommand TpoScheduling TpoExport TpoImport TpoLengths
    TpoSimulator)
# Commands have flags of the same names, and the advisor and the network model share some too.
set_property(SOURCE Advise.cpp Calibrate.cpp Compile.cpp Network.cpp NetworkReport.cpp Operator.cpp
  Search.cpp Simulate.cpp
  PROPERTY SKIP_UNITY_BUILD_INCLUSION ON)
