find_package(nlohmann_json REQUIRED)

# Hand-written plans, which the runtime's tests also run.
add_library(PlanExamples STATIC Example.cpp TrainingExample.cpp)
target_include_directories(PlanExamples PUBLIC ${PROJECT_SOURCE_DIR}/test)
target_link_libraries(PlanExamples PUBLIC TpoPlan GTest::gmock)
target_compile_options(PlanExamples PRIVATE -O0)

tpo_add_gtest(PlanTests
  SOURCES
    BindingTest.cpp
    Bounds.cpp
    CheckerTest.cpp
    FilesTest.cpp
    FusedTilesTest.cpp FusionTest.cpp
    JsonTest.cpp
    MigrationTest.cpp
    RotaryTest.cpp
    RowCountTest.cpp
    ScratchLayoutTest.cpp
    StoredPlanTest.cpp
    TrainingPlanTest.cpp
    validate/MultiGemmRulesTest.cpp
    validate/StepRulesTest.cpp
    validate/TrainingRulesTest.cpp
    validate/ValidateTest.cpp
  LIBRARIES PlanExamples nlohmann_json::nlohmann_json)
target_compile_definitions(PlanTests PRIVATE
  TPO_INPUTS_DIR="${CMAKE_CURRENT_SOURCE_DIR}/Inputs" ${released_definition})

tpo_add_fuzzer(PlanFuzzer LIBRARY TpoPlan SOURCES Bounds.cpp PlanFuzzer.cpp SEEDS Inputs SECONDS 15)
