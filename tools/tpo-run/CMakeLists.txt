find_package(CLI11 REQUIRED CONFIG)

add_executable(tpo-run Main.cpp)
target_link_libraries(tpo-run PRIVATE TpoRun CLI11::CLI11)
target_compile_definitions(tpo-run PRIVATE TPO_VERSION_TEXT="${PROJECT_VERSION}")
