add_library(TpoExecutor STATIC
  Batch.cpp Buckets.cpp CustomCalls.cpp EngineAttention.cpp Executable.cpp GradientSum.cpp Group.cpp
  PreparedVariant.cpp RoundedGradients.cpp TensorTable.cpp
  flow/FlowTensors.cpp flow/Resharding.cpp steps/DirectRunner.cpp
  steps/FusedSteps.cpp steps/StepGroups.cpp
  steps/StepMessages.cpp steps/StepOperands.cpp steps/StepRunner.cpp
  trial/Excerpt.cpp trial/TrialBatch.cpp trial/TrialRuns.cpp trial/TriedExecutable.cpp trial/Verdict.cpp)
target_link_libraries(TpoExecutor PUBLIC TpoTransport PRIVATE TpoCpu)
