tpo_embed_yaml(stacks BuiltinStacks.inc)

add_subdirectory(Shell)
add_subdirectory(Megatron)

tpo_add_compiler_library(TpoAdvisor
  SOURCES Advice.cpp Assumptions.cpp Changes.cpp DataParallel.cpp Estimate.cpp Estimator.cpp Job.cpp
    Memory.cpp Operator.cpp RecipeFlags.cpp Search.cpp Stack.cpp Stages.cpp Unsupported.cpp
    Costs/CallTimes.cpp Costs/CompiledModel.cpp Costs/Compiler.cpp Costs/ExtraWork.cpp
    Costs/LayerCosts.cpp Costs/LayerWork.cpp Costs/Lengths.cpp Costs/Links.cpp Costs/OpPrices.cpp
    Costs/Pipeline.cpp Costs/Rates.cpp Costs/Timeline.cpp Megatron/WriteFlags.cpp
    Megatron/WriteOverlapConfig.cpp Request.cpp
  LIBRARIES MLIRParser TpoScheduling TpoImport TpoLengths TpoMegatron TpoSimulator TpoTransforms)
target_include_directories(TpoAdvisor SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
