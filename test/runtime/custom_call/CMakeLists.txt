tpo_add_gtest(CustomCallTests
  SOURCES CustomCallTest.cpp ../kernels/Allocations.cpp ../training/Ranks.cpp
  LIBRARIES PlanExamples TpoHarness)

# For tpo-run --targets.
add_library(tpo-test-targets MODULE Targets.cpp)
target_link_libraries(tpo-test-targets PRIVATE TpoCpu)
# The out-of-tree example's, whose own tests use no GPU.
set(example ${PROJECT_SOURCE_DIR}/examples/out-of-tree)
add_library(tpo-example-targets MODULE ${example}/SwishCpu.cpp ${example}/Targets.cpp)
target_include_directories(tpo-example-targets PRIVATE
  $<TARGET_PROPERTY:tpo::runtime,INTERFACE_INCLUDE_DIRECTORIES>)
if(TPO_HAS_CUDA)
  target_sources(tpo-example-targets PRIVATE ${example}/SwishCuda.cu)
  target_compile_definitions(tpo-example-targets PRIVATE EXAMPLE_HAS_CUDA)
  target_link_libraries(tpo-example-targets PRIVATE CUDA::cudart_static)
  target_compile_definitions(tpo-test-targets PRIVATE TPO_HAS_CUDA)
  target_link_libraries(tpo-test-targets PRIVATE CUDA::cudart_static)
endif()
