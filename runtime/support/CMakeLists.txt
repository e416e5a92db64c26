add_library(TpoSupport STATIC Files.cpp)
target_include_directories(TpoSupport PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/..>)
