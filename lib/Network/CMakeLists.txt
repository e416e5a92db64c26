# It needs neither LLVM nor MLIR; of the runtime it takes only the header support/Error.h.
add_library(TpoNetwork STATIC
  Calibration.cpp Diagnosis.cpp Experts.cpp LinkChanges.cpp LogLine.cpp LogTable.cpp Model.cpp
  NcclLog.cpp Samples.cpp Topology.cpp Units.cpp)
target_include_directories(TpoNetwork
  PUBLIC "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include;${PROJECT_SOURCE_DIR}/runtime>")
