tpo_add_gtest(PlanTests
  SOURCES
    BindingTest.cpp
    CheckerTest.cpp
    Example.cpp
    FilesTest.cpp
    FusionTest.cpp
    JsonTest.cpp
    StepRulesTest.cpp
    StoredPlanTest.cpp
    ValidateTest.cpp
  LIBRARIES TpoPlan)
target_compile_definitions(PlanTests PRIVATE TPO_INPUTS_DIR="${CMAKE_CURRENT_SOURCE_DIR}/Inputs")
