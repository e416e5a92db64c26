add_library(TpoPlan STATIC Binding.cpp Files.cpp Plan.cpp Semaphores.cpp Window.cpp)
target_include_directories(TpoPlan PUBLIC ${CMAKE_CURRENT_SOURCE_DIR}/..)
