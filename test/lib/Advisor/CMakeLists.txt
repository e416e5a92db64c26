tpo_add_gtest(AdvisorTests
  SOURCES EstimatorTest.cpp LayerWorkTest.cpp MegatronReadTest.cpp MegatronWriteTest.cpp
    PipelineTest.cpp
  LIBRARIES TpoAdvisor)
target_include_directories(AdvisorTests PRIVATE ${PROJECT_SOURCE_DIR}/lib)
