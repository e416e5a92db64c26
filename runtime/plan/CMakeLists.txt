find_package(nlohmann_json 3.11 REQUIRED)

add_library(TpoPlan STATIC
  Binding.cpp Head.cpp Operands.cpp Plan.cpp Rotary.cpp Semaphores.cpp SummedParts.cpp Window.cpp
  check/Checker.cpp check/Contributions.cpp check/Ordering.cpp check/RankMemory.cpp
  check/Samples.cpp check/Sharing.cpp check/Starvation.cpp check/VariantChecker.cpp
  fusion/FusedTiles.cpp fusion/Fusion.cpp json/ChromeTrace.cpp json/Reader.cpp json/Syntax.cpp
  json/Version.cpp json/Writer.cpp memory/CudaMemory.cpp validate/BackwardRules.cpp
  validate/CallRules.cpp validate/ForwardRules.cpp validate/GradientRules.cpp
  validate/GraphRules.cpp validate/GroupRules.cpp validate/InterleavingRules.cpp
  validate/MessageRules.cpp validate/MultiGemmRules.cpp validate/Rules.cpp validate/StepRules.cpp
  validate/StepScope.cpp validate/TensorRules.cpp validate/Validate.cpp)
target_link_libraries(TpoPlan
  PUBLIC TpoSupport PRIVATE $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
