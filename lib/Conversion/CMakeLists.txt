tpo_add_compiler_library(TpoConversion
  SOURCES BufferAssignment.cpp ExpandEntries.cpp ExpandFunction.cpp ExpandGradients.cpp
    ExpandLayers.cpp GradientKernels.cpp Kernels.cpp PlanShapes.cpp
    StepBuilder.cpp ValueNames.cpp
  LIBRARIES MLIRFuncDialect SchedDialect TpoDialect TpoStrategies)
