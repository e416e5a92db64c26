tpo_add_compiler_tool(tpo
  SOURCES AdviceJson.cpp AdviceReport.cpp Advise.cpp Calibrate.cpp Command.cpp Compile.cpp
    CompileReport.cpp JobFiles.cpp JobOptions.cpp LinkOptions.cpp Main.cpp Network.cpp
    NetworkReport.cpp Operator.cpp Output.cpp Prediction.cpp Search.cpp Simulate.cpp Trace.cpp
    html/Charts.cpp html/Drawing.cpp html/Markup.cpp html/Report.cpp
  LIBRARIES MLIRParser TpoAdvisor TpoConversion TpoExport TpoImport TpoLengths TpoSimulator)
set_property(SOURCE Main.cpp PROPERTY COMPILE_DEFINITIONS TPO_VERSION="${PROJECT_VERSION}")
