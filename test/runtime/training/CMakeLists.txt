tpo_add_gtest(TrainingTests
  SOURCES EngineAttentionTest.cpp Ranks.cpp TrainingApiTest.cpp
  LIBRARIES PlanExamples TpoHarness)
