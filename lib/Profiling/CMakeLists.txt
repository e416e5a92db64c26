# Everything but the measuring, so that it is tested where there is no CUDA.
add_library(TpoProfiling STATIC Algorithms.cpp Fit.cpp LinkFit.cpp ProfileText.cpp)
target_link_libraries(TpoProfiling PUBLIC TpoSimulator)

if(TPO_HAS_CUDA)
  # The benchmarks use it too.
  add_library(TpoTiming STATIC Timing/Overheads.cpp Timing/Stopwatch.cpp)
  target_include_directories(TpoTiming PUBLIC ${PROJECT_SOURCE_DIR}/lib)
  target_link_libraries(TpoTiming PUBLIC TpoHarness TpoRuntime)

  add_library(TpoGpuProfiling STATIC Gpu/GpuProfile.cpp Gpu/Measure.cpp Gpu/MeasureAlgorithms.cpp
    Gpu/MeasureKernels.cpp Gpu/Progress.cpp Gpu/Workload.cpp)
  target_link_libraries(TpoGpuProfiling PUBLIC TpoProfiling PRIVATE TpoTiming)
endif()
