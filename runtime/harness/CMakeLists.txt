# Apart, so that the advisor reads lengths without linking the runtime.
add_library(TpoLengths STATIC files/Lengths.cpp files/LengthsFile.cpp files/Text.cpp)
target_include_directories(TpoLengths PUBLIC ${CMAKE_CURRENT_SOURCE_DIR}/../include)
target_link_libraries(TpoLengths PUBLIC TpoPlan)

# Runs all ranks of a plan and checks them: for tpo-run, tests and benchmarks.
find_package(nlohmann_json 3.11 REQUIRED)
tpo_kernel_sources(kernels reference)
add_library(TpoHarness STATIC
  Batch.cpp Delays.cpp check/Compare.cpp Memory.cpp Model.cpp RankTensors.cpp check/Reach.cpp Seeds.cpp
  Session.cpp Slice.cpp StepTrace.cpp Values.cpp check/Verdict.cpp
  backend/Backend.cpp backend/CpuBackend.cpp
  backend/Threads.cpp files/Checkpoint.cpp files/Dump.cpp files/Mapping.cpp files/ResultFiles.cpp
  files/Safetensors.cpp files/StoredParts.cpp files/TokenIds.cpp
  reference/Attention.cpp reference/Operators.cpp
  reference/KernelNodes.cpp reference/Reference.cpp reference/CustomCalls.cpp Targets.cpp
  ${kernels})
target_link_libraries(TpoHarness
  PUBLIC TpoLengths TpoRuntime TpoCpu Threads::Threads
  PRIVATE nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
if(TPO_HAS_CUDA)
  # Apart, since nvcc cannot take the -isystem /usr/include that the JSON library brings.
  add_library(TpoHarnessTasks STATIC backend/CudaTasks.cu)
  target_link_libraries(TpoHarnessTasks PRIVATE TpoPlan)
  target_sources(TpoHarness PRIVATE backend/CudaBackend.cpp backend/CudaClock.cpp)
  target_link_libraries(TpoHarness PRIVATE TpoHarnessTasks CUDA::cublas)
endif()

# What tpo-run does.
add_library(TpoRun STATIC run/Batches.cpp run/Report.cpp run/RunPlan.cpp)
target_link_libraries(TpoRun PUBLIC TpoHarness PRIVATE nlohmann_json::nlohmann_json)
