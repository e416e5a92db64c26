add_library(TpoSelfTest STATIC Job.cpp Plans.cpp SelfTest.cpp Trials.cpp)
target_link_libraries(TpoSelfTest PUBLIC TpoHarness TpoMeasuredReports TpoSimulator)
# The timed code is the runtime's.
target_compile_options(TpoSelfTest PRIVATE -O0)
