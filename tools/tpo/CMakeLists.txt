tpo_add_compiler_tool(tpo
  SOURCES Calibrate.cpp Command.cpp Compile.cpp CompileReport.cpp LinkOptions.cpp Main.cpp
    Network.cpp NetworkReport.cpp Output.cpp Prediction.cpp Simulate.cpp Trace.cpp
  LIBRARIES MLIRParser TpoConversion TpoExport TpoImport TpoSimulator)
set_property(SOURCE Main.cpp PROPERTY COMPILE_DEFINITIONS TPO_VERSION="${PROJECT_VERSION}")
