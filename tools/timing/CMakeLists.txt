# Times work on a GPU: for tpo-profile and the benchmarks.
add_library(TpoTiming STATIC Overheads.cpp Stopwatch.cpp)
target_include_directories(TpoTiming PUBLIC ${PROJECT_SOURCE_DIR}/tools)
target_link_libraries(TpoTiming PUBLIC TpoHarness TpoRuntime)
