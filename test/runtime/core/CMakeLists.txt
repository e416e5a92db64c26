tpo_add_gtest(CoreTests SOURCES ApiTest.cpp LIBRARIES TpoRuntime)
