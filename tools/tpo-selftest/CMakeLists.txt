add_executable(tpo-selftest Job.cpp Main.cpp Plans.cpp Report.cpp Trials.cpp)
target_include_directories(tpo-selftest PRIVATE ${PROJECT_SOURCE_DIR}/tools)
target_link_libraries(tpo-selftest PRIVATE TpoCommand TpoHarness)
target_link_options(tpo-selftest PRIVATE LINKER:--gc-sections)
# The timed code is the runtime's.
target_compile_options(tpo-selftest PRIVATE -O0)
add_dependencies(tpo-selftest tpo)
