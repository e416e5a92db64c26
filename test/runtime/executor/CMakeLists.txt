tpo_add_gtest(ExecutorTests
  SOURCES ApiTest.cpp FusedStepsTest.cpp MirrorTest.cpp StructSizeTest.cpp
  LIBRARIES PlanExamples TpoHarness)
