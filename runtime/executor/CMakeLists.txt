add_library(TpoExecutor STATIC
  Batch.cpp Buckets.cpp EngineAttention.cpp Executable.cpp FusedSteps.cpp GradientSum.cpp Group.cpp
  PreparedVariant.cpp StepGroups.cpp StepMessages.cpp StepOperands.cpp StepRunner.cpp
  CustomCalls.cpp TensorTable.cpp)
target_link_libraries(TpoExecutor PUBLIC TpoTransport)
