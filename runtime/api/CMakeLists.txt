add_library(TpoApi OBJECT
  CustomCallApi.cpp Devices.cpp LaunchApi.cpp PlanApi.cpp Status.cpp TrainingApi.cpp)
target_link_libraries(TpoApi PUBLIC TpoExecutor PRIVATE TpoCpu)

# What this project's own programs link.
add_library(TpoRuntime STATIC)
target_link_libraries(TpoRuntime PUBLIC TpoApi)

# What engines link: the C API, and no other symbol.
add_library(tpo-runtime SHARED)
add_library(tpo::runtime ALIAS tpo-runtime)
target_include_directories(tpo-runtime PUBLIC
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/../include>)
target_link_libraries(tpo-runtime PRIVATE TpoApi)
target_link_options(tpo-runtime PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(tpo-runtime PROPERTIES
  VERSION ${PROJECT_VERSION} SOVERSION 0 EXPORT_NAME runtime)

if(TPO_HAS_CUDA)
  target_compile_definitions(TpoApi PUBLIC TPO_HAS_CUDA)
  set(cuda_major TPO_CUDA_MAJOR=${CUDAToolkit_VERSION_MAJOR})
  target_compile_definitions(TpoApi PRIVATE ${cuda_major})
  target_link_libraries(TpoRuntime PUBLIC TpoCuda)
  target_sources(tpo-runtime PRIVATE ../device/cuda/module/ModuleLoader.cpp)
  target_compile_definitions(tpo-runtime PRIVATE ${cuda_major}
    TPO_CUDA_MODULE_NAME="$<TARGET_FILE_NAME:tpo-cuda>")
  add_dependencies(tpo-runtime tpo-cuda)
endif()
