tpo_add_gtest(ImportTests SOURCES ModelSpecTest.cpp SpellingTest.cpp LIBRARIES TpoImport)
