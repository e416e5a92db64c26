find_package(rapidcheck REQUIRED)

tpo_add_compiler_library(PropertyCompiler SOURCES Compile.cpp LIBRARIES MLIRParser TpoScheduling)
target_include_directories(PropertyCompiler PRIVATE ${PROJECT_SOURCE_DIR}/test)

tpo_add_gtest(PropertyTests
  SOURCES CheckTest.cpp InternalErrorTest.cpp MutationTest.cpp PipelineTest.cpp RandomGraph.cpp
    RandomJob.cpp Seed.cpp StrategyTest.cpp
  LIBRARIES PropertyCompiler TpoHarness rapidcheck)
# It uses the plan's names, which the compiler has too.
set_property(SOURCE MutationTest.cpp PROPERTY SKIP_UNITY_BUILD_INCLUSION ON)
