tpo_add_compiler_library(TpoExport
  SOURCES ExportChecked.cpp ExportFunction.cpp ExportGraph.cpp ExportPlan.cpp Interleave.cpp
  LIBRARIES MLIRFuncDialect MLIRTranslateLib SchedDialect TpoDialect TpoPlan)
# The plan and the two dialects have ops of the same names.
set_property(SOURCE Interleave.cpp PROPERTY SKIP_UNITY_BUILD_INCLUSION ON)
