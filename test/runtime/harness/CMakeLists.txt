tpo_add_gtest(HarnessTests
  SOURCES CompareTest.cpp LengthsTest.cpp MemoryTest.cpp SessionTest.cpp
  LIBRARIES PlanExamples TpoHarness)
