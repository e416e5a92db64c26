tpo_add_gtest(CpuTests
  SOURCES AttentionTest.cpp ElementsTest.cpp GemmTest.cpp GradientsTest.cpp RowKernelsTest.cpp
    VocabularyKernelsTest.cpp
  LIBRARIES TpoCpu)
