# Apart, so that the advisor reads lengths without linking the runtime.
add_library(TpoLengths STATIC Lengths.cpp Text.cpp)
target_include_directories(TpoLengths PUBLIC ${CMAKE_CURRENT_SOURCE_DIR}/../include)
target_link_libraries(TpoLengths PUBLIC TpoPlan)

# Runs all ranks of a plan on seeded values and checks them: for tpo-run, tests and benchmarks.
add_library(TpoHarness STATIC
  Backend.cpp Batch.cpp Compare.cpp CpuBackend.cpp Dump.cpp Memory.cpp RankTensors.cpp
  Reference.cpp Seeds.cpp Session.cpp Slice.cpp Threads.cpp)
target_link_libraries(TpoHarness PUBLIC TpoLengths TpoRuntime TpoCpu Threads::Threads)
if(TPO_HAS_CUDA)
  target_sources(TpoHarness PRIVATE CudaBackend.cpp CudaTasks.cu)
  target_link_libraries(TpoHarness PRIVATE CUDA::cublas)
endif()
