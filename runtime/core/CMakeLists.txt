add_library(TpoRuntime STATIC
  Batch.cpp CpuDevice.cpp Executable.cpp FusedSteps.cpp LaunchApi.cpp PlanApi.cpp Status.cpp
  BackwardOperands.cpp StepMessages.cpp StepOperands.cpp StepRunner.cpp
  EngineAttention.cpp GradientSum.cpp TensorTable.cpp TrainingApi.cpp)
target_include_directories(TpoRuntime PUBLIC ${CMAKE_CURRENT_SOURCE_DIR}/../include)
target_link_libraries(TpoRuntime PUBLIC TpoPlan TpoTransport PRIVATE TpoCpu)
if(TPO_HAS_CUDA)
  target_compile_definitions(TpoRuntime PUBLIC TPO_HAS_CUDA)
  target_link_libraries(TpoRuntime PUBLIC TpoCuda)
endif()

# What engines link: the C API, and no other symbol.
file(CONFIGURE OUTPUT Empty.cpp CONTENT "")
add_library(tpo-runtime SHARED ${CMAKE_CURRENT_BINARY_DIR}/Empty.cpp)
target_include_directories(tpo-runtime PUBLIC ${CMAKE_CURRENT_SOURCE_DIR}/../include)
target_link_libraries(tpo-runtime PRIVATE "$<LINK_LIBRARY:WHOLE_ARCHIVE,TpoRuntime>")
target_link_options(tpo-runtime PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(tpo-runtime PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)
