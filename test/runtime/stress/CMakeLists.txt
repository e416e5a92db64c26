tpo_add_gtest(StressTests
  SOURCES DirectTest.cpp Faults.cpp StressTest.cpp Workload.cpp
  LIBRARIES PropertyCompiler TpoHarness)
