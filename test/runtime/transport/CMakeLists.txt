tpo_add_gtest(TransportTests
  SOURCES
    Engine.cpp
    EngineTest.cpp
    FaultTest.cpp
    Gpu.cpp
    GroupTest.cpp
    Processes.cpp
    TwoSidedTest.cpp
    ../plan/Example.cpp
  LIBRARIES TpoHarness)

if(TPO_COMPILER)
  set(model ${PROJECT_SOURCE_DIR}/examples/tiny-qwen3/config.json)
  set(plans "")
  foreach(tp 2 4)
    foreach(strategy serial chunked pipelined fused)
      set(plan ${CMAKE_CURRENT_BINARY_DIR}/${strategy}-tp${tp}.json)
      add_custom_command(OUTPUT ${plan} DEPENDS tpo ${model}
        COMMAND tpo compile ${model} --tp ${tp} --layers 1 --max-tokens 2048
          --strategy ${strategy} -o ${plan} > /dev/null)
      list(APPEND plans ${plan})
    endforeach()
  endforeach()
  add_custom_target(TransportPlans ALL DEPENDS ${plans})
  target_compile_definitions(TransportTests PRIVATE TPO_PLANS_DIR="${CMAKE_CURRENT_BINARY_DIR}")
endif()
