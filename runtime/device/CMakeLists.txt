add_library(TpoDevice STATIC DirectCall.cpp SharedPages.cpp)
target_include_directories(TpoDevice PUBLIC ${CMAKE_CURRENT_SOURCE_DIR}/../include)
target_link_libraries(TpoDevice PUBLIC TpoPlan)

add_subdirectory(cpu)
if(TPO_HAS_CUDA)
  add_subdirectory(cuda)
endif()
