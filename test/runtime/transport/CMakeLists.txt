if(NOT TPO_COMPILER)
  return()
endif()

function(tpo_add_test_plan name tp)
  cmake_parse_arguments(ARG "" "MODEL;TOKENS" "" ${ARGN})
  set(tiny ${PROJECT_SOURCE_DIR}/examples/tiny-qwen3/config.json)
  if(NOT ARG_MODEL)
    set(ARG_MODEL ${tiny} --layers 1)
  endif()
  if(NOT ARG_TOKENS)
    set(ARG_TOKENS 2048)
  endif()
  set(plan ${CMAKE_CURRENT_BINARY_DIR}/${name}-tp${tp}.json)
  add_custom_command(OUTPUT ${plan} DEPENDS tpo ${tiny}
    COMMAND tpo compile ${ARG_MODEL} --tp ${tp} --max-tokens ${ARG_TOKENS} ${ARG_UNPARSED_ARGUMENTS}
      -o ${plan} > /dev/null)
  set(plans ${plans} ${plan} PARENT_SCOPE)
endfunction()

foreach(strategy serial chunked pipelined fused direct)
  tpo_add_test_plan(${strategy} 2 --strategy ${strategy})
  tpo_add_test_plan(${strategy} 4 --strategy ${strategy})
  foreach(tp 2 4)
    tpo_add_test_plan(soak_${strategy} ${tp} MODEL ${PROJECT_SOURCE_DIR}/examples/mlp.mlir TOKENS 64
      --strategy ${strategy} --mode train)
  endforeach()
endforeach()
tpo_add_test_plan(training 4 --strategy pipelined --mode train)
foreach(tp 2 4)
  tpo_add_test_plan(flow-pipelined ${tp} --flow always --strategy pipelined --layers 2)
  tpo_add_test_plan(flow-fused ${tp} --flow always --strategy fused --layers 2)
endforeach()
tpo_add_test_plan(flow-training 4 --flow always --strategy pipelined --mode train)
tpo_add_test_plan(replicated 4 --strategy serial --sequence-parallel off)
tpo_add_test_plan(brief_flow 2 TOKENS 64 --flow always --strategy pipelined --mode train)
set(deep MODEL ${CMAKE_CURRENT_SOURCE_DIR}/Inputs/deep/config.json TOKENS 32)
tpo_add_test_plan(deep_flow 2 --flow always --strategy pipelined ${deep})
tpo_add_test_plan(deep_training 2 --flow always --strategy pipelined --mode train ${deep})
tpo_add_test_plan(brief 2 TOKENS 64 --strategy pipelined)
tpo_add_test_plan(brief_training 2 TOKENS 64 --strategy pipelined --mode train)
foreach(strategy fused direct)
  tpo_add_test_plan(wide_${strategy} 4 MODEL qwen3-1.7b TOKENS 4096 --layers 1 --strategy ${strategy})
endforeach()
foreach(strategy serial pipelined)
  tpo_add_test_plan(nodes_${strategy} 16 MODEL ${PROJECT_SOURCE_DIR}/examples/mlp.mlir TOKENS 512
    --strategy ${strategy})
endforeach()
add_custom_target(TransportPlans ALL DEPENDS ${plans})
set_property(SOURCE Engine.cpp TrafficTest.cpp PROPERTY
  COMPILE_DEFINITIONS TPO_PLANS_DIR="${CMAKE_CURRENT_BINARY_DIR}")

tpo_add_gtest(TransportTests
  SOURCES
    BlockingTest.cpp
    Engine.cpp
    EngineTest.cpp
    FakeNccl.cpp
    FaultTest.cpp
    FlowTest.cpp
    Gpu.cpp
    GroupTest.cpp
    LoanTest.cpp
    NcclTest.cpp
    OperandTest.cpp
    OwnGpuTest.cpp
    Processes.cpp
    RelayTest.cpp
    SoakTest.cpp
    TrialTest.cpp
  LIBRARIES TpoHarness
  ALONE *FullMemory*)
tpo_add_gtest(TrafficTests SOURCES FakeNccl.cpp TrafficTest.cpp LIBRARIES TpoHarness TpoSimulator)

# The plan library is left to its fuzzer, and each sanitizer gets the cases that it can learn from.
function(tpo_sanitize_runtime name sanitizers)
  list(JOIN ARGN : skipped)
  tpo_add_sanitized_tests(${name} SANITIZERS ${sanitizers}
    INSTRUMENT TpoApi TpoCpu TpoDevice TpoExecutor TpoTransport
    TESTS ExecutorTests TrainingTests TransportTests
    LIBRARIES PlanExamples TpoHarness
    FILTER -*cuda*:*Endurance*:*Cycles*:*Subgroups*:*Soak*:Trial.*Regions*:Trial.*Timed*:*_between_*:*_in_attention_*:*cpu_stop_*:${skipped}
    DEPENDS TransportPlans)
  # The kernels' loops would otherwise take most of the run.
  set_property(SOURCE ${CMAKE_CURRENT_BINARY_DIR}/${name}-TpoCpu.cc PROPERTY COMPILE_OPTIONS -O1)
endfunction()
tpo_sanitize_runtime(RuntimeAddress address,undefined Links/Times* *.EveryStrategy* *Strategies* Links/Training* *Absence*)
tpo_sanitize_runtime(RuntimeThread thread
  *Strategies* Links/Training* *Absence* *Discord* *.EveryStrategy* *ForkedWorker* Links/Times* *.SumsMore*)
