tpo_add_gtest(StressTests
  SOURCES Faults.cpp StressTest.cpp Workload.cpp
  LIBRARIES PropertyCompiler TpoHarness)
