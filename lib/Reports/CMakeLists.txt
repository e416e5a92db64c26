find_package(nlohmann_json REQUIRED CONFIG)

add_library(TpoOutput STATIC Output.cpp)
target_include_directories(TpoOutput PUBLIC ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(TpoOutput PUBLIC TpoLlvmHeaders LLVMSupport)

tpo_add_compiler_library(TpoReports
  SOURCES AdviceJson.cpp AdviceReport.cpp CalibrationReport.cpp CompileReport.cpp JobSummary.cpp
    NetworkReport.cpp OperatorReport.cpp PredictionReport.cpp SearchReport.cpp Trace.cpp
    Html/Charts.cpp Html/Drawing.cpp Html/HtmlReport.cpp Html/Markup.cpp
  LIBRARIES TpoAdvisor TpoCompileModel TpoOutput TpoProfiling)
# The advisor and the network model have types of the same names.
set_property(SOURCE CalibrationReport.cpp NetworkReport.cpp PROPERTY SKIP_UNITY_BUILD_INCLUSION ON)

# Apart, so that tpo-profile and tpo-selftest do not link the compiler.
add_library(TpoMeasuredReports STATIC ProfileReport.cpp SelfTestReport.cpp)
target_link_libraries(TpoMeasuredReports
  PUBLIC TpoProfiling
  PRIVATE TpoOutput nlohmann_json::nlohmann_json)
