find_package(nlohmann_json 3.11 REQUIRED)

tpo_kernel_sources(descriptors descriptors)
add_library(TpoPlan STATIC
  Binding.cpp Head.cpp Kernel.cpp Operands.cpp Plan.cpp Rotary.cpp Window.cpp check/Checker.cpp
  check/Contributions.cpp check/Ordering.cpp check/RankMemory.cpp check/RowCounts.cpp
  check/Samples.cpp
  check/Semaphores.cpp check/Sharing.cpp check/Starvation.cpp check/VariantChecker.cpp
  flow/Flow.cpp flow/FlowRules.cpp
  fusion/Direct.cpp
  fusion/FusedTiles.cpp fusion/Fusion.cpp json/ChromeTrace.cpp json/Migration.cpp json/Reader.cpp
  json/Syntax.cpp json/Writer.cpp memory/CudaMemory.cpp memory/ScratchLayout.cpp
  memory/SummedParts.cpp serial/SerialPlan.cpp
  validate/CallRules.cpp validate/GradientRules.cpp validate/GraphRules.cpp validate/GroupRules.cpp
  validate/LaunchRules.cpp validate/MessageRules.cpp validate/MultiGemmRules.cpp validate/Rules.cpp
  validate/StepRules.cpp validate/StepScope.cpp validate/TensorRules.cpp validate/Validate.cpp
  ${descriptors})
target_link_libraries(TpoPlan
  PUBLIC TpoSupport PRIVATE $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
