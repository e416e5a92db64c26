tpo_add_compiler_library(TpoExport
  SOURCES ExportChecked.cpp ExportFunction.cpp ExportGraph.cpp ExportPlan.cpp Interleave.cpp
    StepExporter.cpp
  LIBRARIES MLIRFuncDialect MLIRTranslateLib SchedDialect TpoDialect TpoPlan)
