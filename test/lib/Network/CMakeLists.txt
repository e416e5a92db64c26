tpo_add_gtest(NetworkTests
  SOURCES CalibrationTest.cpp DiagnosisTest.cpp ExpertsTest.cpp ModelTest.cpp NcclLogTest.cpp
    UnitsTest.cpp
  LIBRARIES TpoNetwork)

tpo_add_fuzzer(NcclLogFuzzer LIBRARY TpoNetwork SOURCES NcclLogFuzzer.cpp SEEDS Inputs SECONDS 4)
