tpo_add_gtest(CpuTests
  SOURCES AttentionTest.cpp ElementsTest.cpp GemmTest.cpp GradientsTest.cpp MapTest.cpp
    RowKernelsTest.cpp VocabularyKernelsTest.cpp
  LIBRARIES TpoCpu)
