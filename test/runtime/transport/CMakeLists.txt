if(NOT TPO_COMPILER)
  return()
endif()

function(tpo_add_test_plan name tp)
  set(model ${PROJECT_SOURCE_DIR}/examples/tiny-qwen3/config.json)
  set(plan ${CMAKE_CURRENT_BINARY_DIR}/${name}-tp${tp}.json)
  add_custom_command(OUTPUT ${plan} DEPENDS tpo ${model}
    COMMAND tpo compile ${model} --tp ${tp} --layers 1 --max-tokens 2048 ${ARGN} -o ${plan}
      > /dev/null)
  set(plans ${plans} ${plan} PARENT_SCOPE)
endfunction()

foreach(strategy serial chunked pipelined fused direct)
  tpo_add_test_plan(${strategy} 2 --strategy ${strategy})
  tpo_add_test_plan(${strategy} 4 --strategy ${strategy})
endforeach()
tpo_add_test_plan(training 4 --strategy pipelined --mode train)
foreach(tp 2 4)
  tpo_add_test_plan(flow-pipelined ${tp} --flow always --strategy pipelined --layers 2)
  tpo_add_test_plan(flow-fused ${tp} --flow always --strategy fused --layers 2)
endforeach()
tpo_add_test_plan(flow-training 4 --flow always --strategy pipelined --mode train)
add_custom_target(TransportPlans ALL DEPENDS ${plans})
set_property(SOURCE Engine.cpp PROPERTY
  COMPILE_DEFINITIONS TPO_PLANS_DIR="${CMAKE_CURRENT_BINARY_DIR}")

tpo_add_gtest(TransportTests
  SOURCES
    BlockingTest.cpp
    Engine.cpp
    EngineTest.cpp
    FaultTest.cpp
    FlowTest.cpp
    Gpu.cpp
    GroupTest.cpp
    LoanTest.cpp
    OperandTest.cpp
    Processes.cpp
    TwoSidedTest.cpp
  LIBRARIES TpoHarness)

# The plan library is left to its fuzzer, and each sanitizer gets the cases that it can learn from.
function(tpo_sanitize_runtime name sanitizers)
  list(JOIN ARGN : skipped)
  tpo_add_sanitized_tests(${name} SANITIZERS ${sanitizers}
    INSTRUMENT TpoApi TpoCpu TpoDevice TpoExecutor TpoTransport
    TESTS ExecutorTests TrainingTests TransportTests
    LIBRARIES PlanExamples TpoHarness
    FILTER -*cuda*:*Endurance*:*Cycles*:*Subgroups*:*_between_*:*_in_attention_*:*cpu_stop_*:${skipped}
    DEPENDS TransportPlans)
  # The kernels' loops would otherwise take most of the run.
  set_property(SOURCE ${CMAKE_CURRENT_BINARY_DIR}/${name}-TpoCpu.cc PROPERTY COMPILE_OPTIONS -O1)
endfunction()
tpo_sanitize_runtime(RuntimeAddress address,undefined *Strategies* Links/Training* *Absence*)
tpo_sanitize_runtime(RuntimeThread thread
  *Strategies* Links/Training* *Absence* *Discord* *.EveryReceive* *.SumsMore*)
