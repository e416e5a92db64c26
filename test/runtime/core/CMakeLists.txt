tpo_add_gtest(CoreTests SOURCES ApiTest.cpp MirrorTest.cpp LIBRARIES TpoRuntime)
