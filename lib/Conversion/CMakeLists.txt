tpo_tablegen(TpoConversionIncGen ${PROJECT_SOURCE_DIR}/include/tpo/Conversion/Passes.td
  Passes.h.inc "-gen-pass-decls -name=Schedule")

tpo_add_compiler_library(TpoConversion
  SOURCES AssignLanes.cpp Check.cpp ChooseSchedule.cpp ExpandFunction.cpp ExpandSchedule.cpp
    ExpandVariant.cpp Grouping.cpp HappensBefore.cpp Kernels.cpp Lanes.cpp LayoutWorkspace.cpp
    ListScheduler.cpp Liveness.cpp OrderSearch.cpp Pipeline.cpp ScheduleSearch.cpp StepBuilder.cpp
  LIBRARIES MLIRPass MLIRTransforms SchedDialect TpoDialect TpoExport TpoSimulator TpoTransforms
  DEPENDS TpoConversionIncGen)
