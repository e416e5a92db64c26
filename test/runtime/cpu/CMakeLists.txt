tpo_add_gtest(CpuTests
  SOURCES AttentionTest.cpp ElementsTest.cpp GemmTest.cpp RowKernelsTest.cpp
  LIBRARIES TpoCpu)
