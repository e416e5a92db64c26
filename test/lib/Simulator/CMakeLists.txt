tpo_add_gtest(SimulatorTests
  SOURCES ClusterTest.cpp FusedTest.cpp SimulatorTest.cpp StepCostTest.cpp
  LIBRARIES TpoSimulator)
target_compile_definitions(SimulatorTests PRIVATE
  TPO_INPUTS_DIR="${CMAKE_CURRENT_SOURCE_DIR}/Inputs" ${released_definition})
