add_library(TpoSupport STATIC Cache.cpp Files.cpp)
target_include_directories(TpoSupport PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/..>)
