tpo_add_gtest(cpu-test
  SOURCES AttentionTest.cpp ElementsTest.cpp GemmTest.cpp RowKernelsTest.cpp
  LIBRARIES TpoCpu)
