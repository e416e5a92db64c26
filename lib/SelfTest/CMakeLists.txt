add_library(TpoSelfTest STATIC Admission.cpp Job.cpp Plans.cpp Profile.cpp Runs.cpp SelfTest.cpp)
target_link_libraries(TpoSelfTest PUBLIC TpoHarness TpoMeasuredReports TpoSimulator)
# The timed code is the runtime's.
target_compile_options(TpoSelfTest PRIVATE -O0)
target_compile_definitions(TpoSelfTest PRIVATE TPO_VERSION_TEXT="${PROJECT_VERSION}")
