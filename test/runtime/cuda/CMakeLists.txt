tpo_add_gtest(CudaTests SOURCES AttentionTest.cpp SegmentsTest.cpp LIBRARIES TpoCuda)
