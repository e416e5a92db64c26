if(NOT TPO_HAS_CUDA OR NOT TPO_COMPILER)
  return()
endif()
find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

add_executable(tpo-bench
  bench/Batches.cpp bench/Checks.cpp bench/Decode.cpp bench/Fused.cpp bench/Kernels.cpp
  bench/Layer.cpp bench/Main.cpp bench/Overheads.cpp bench/Paced.cpp bench/Pcie.cpp
  bench/PlainGemm.cpp bench/PlainRegion.cpp bench/ReadAll.cu bench/Request.cpp bench/Trials.cpp
  bench/WholeLayers.cpp bench/ranks/MirroredRank.cpp bench/ranks/PacedLink.cpp
  bench/ranks/Region.cpp bench/ranks/Replay.cpp)
target_include_directories(tpo-bench PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(tpo-bench PRIVATE
  TpoSimulator TpoTiming CLI11::CLI11 nlohmann_json::nlohmann_json)
# The timed code is the runtime's.
target_compile_options(tpo-bench PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-O1>)
target_compile_definitions(tpo-bench PRIVATE TPO_VERSION_TEXT="${PROJECT_VERSION}")
