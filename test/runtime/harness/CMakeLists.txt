tpo_add_gtest(harness-test
  SOURCES CompareTest.cpp LengthsTest.cpp MemoryTest.cpp SessionTest.cpp ../plan/Example.cpp
  LIBRARIES TpoHarness)
