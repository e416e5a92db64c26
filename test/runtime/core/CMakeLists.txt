tpo_add_gtest(CoreTests SOURCES ApiTest.cpp FusedStepsTest.cpp MirrorTest.cpp LIBRARIES TpoHarness)
