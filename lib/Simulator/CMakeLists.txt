tpo_embed_yaml(clusters BuiltinClusters.inc)

add_library(TpoSimulator STATIC
  Cluster.cpp FusedCost.cpp KernelCost.cpp LinkCost.cpp ProfileWriter.cpp
  Simulator.cpp StepCost.cpp Timeline.cpp YamlFields.cpp YamlTree.cpp)
target_include_directories(TpoSimulator PUBLIC ${PROJECT_SOURCE_DIR}/include)
target_include_directories(TpoSimulator SYSTEM
  PUBLIC ${LLVM_INCLUDE_DIRS} PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(TpoSimulator PUBLIC TpoNetwork TpoPlan LLVMSupport)
