# It needs neither LLVM nor MLIR; of the plan library it takes only the header plan/Error.h.
add_library(TpoNetwork STATIC
  Calibration.cpp Diagnosis.cpp Experts.cpp LogLine.cpp LogTable.cpp Model.cpp NcclLog.cpp
  Samples.cpp Topology.cpp Units.cpp)
target_include_directories(TpoNetwork
  PUBLIC "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include;${PROJECT_SOURCE_DIR}/runtime>")
