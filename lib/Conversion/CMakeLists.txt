tpo_add_compiler_library(TpoConversion
  SOURCES BufferAssignment.cpp ExpandAdapters.cpp ExpandAttention.cpp ExpandEntries.cpp
    ExpandFunction.cpp ExpandGemms.cpp
    ExpandSplitNorms.cpp PlanShapes.cpp StepBuilder.cpp ValueNames.cpp VariantExpander.cpp
  LIBRARIES MLIRFuncDialect SchedDialect TpoDialect TpoStrategies)
