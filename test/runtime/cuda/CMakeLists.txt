tpo_add_gtest(CudaTests SOURCES AttentionTest.cpp LIBRARIES TpoCuda)
