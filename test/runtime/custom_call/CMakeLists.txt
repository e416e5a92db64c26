tpo_add_gtest(CustomCallTests
  SOURCES CustomCallTest.cpp ../kernels/Allocations.cpp ../training/Ranks.cpp
  LIBRARIES PlanExamples TpoHarness)

# For tpo-run --targets.
add_library(tpo-test-targets MODULE Targets.cpp)
target_link_libraries(tpo-test-targets PRIVATE TpoCpu)
if(TPO_HAS_CUDA)
  target_compile_definitions(tpo-test-targets PRIVATE TPO_HAS_CUDA)
  target_link_libraries(tpo-test-targets PRIVATE CUDA::cudart_static)
endif()
