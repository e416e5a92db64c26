target_sources(TpoCuda PRIVATE Bypass.cpp Guards.cu Sharing.cpp)
target_include_directories(TpoCuda PRIVATE ../../include)
# For NVTX.
target_link_libraries(TpoCuda PRIVATE ${CMAKE_DL_LIBS})

add_library(tpo-cuda MODULE Module.cpp)
target_include_directories(tpo-cuda PRIVATE ../../include)
target_link_libraries(tpo-cuda PRIVATE TpoCuda)
target_link_options(tpo-cuda PRIVATE
  LINKER:--no-undefined LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
