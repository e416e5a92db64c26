tpo_add_gtest(CudaTests
  SOURCES AttentionTest.cpp EpilogueTest.cpp GemmTest.cpp MapTest.cpp Rig.cpp RowKernelsTest.cpp
    VocabularyTest.cpp
  LIBRARIES TpoCpu TpoCuda)
# It fills and compares every element of every test.
set_source_files_properties(Rig.cpp PROPERTIES COMPILE_OPTIONS -O1 SKIP_PRECOMPILE_HEADERS ON)
