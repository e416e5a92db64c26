tpo_embed_yaml(clusters BuiltinClusters.inc)

add_library(TpoSimulator STATIC
  AttentionCost.cpp MultiGemmCost.cpp Cluster.cpp DirectCost.cpp FusedCost.cpp KernelCost.cpp
  ExpertCost.cpp FoundLinks.cpp LinkCost.cpp ProfileWriter.cpp
  Simulator.cpp StepCost.cpp Timeline.cpp YamlFields.cpp YamlTree.cpp ChooseCluster.cpp
  Prediction.cpp)
target_include_directories(TpoSimulator PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_include_directories(TpoSimulator SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(TpoSimulator PUBLIC TpoLlvmHeaders TpoNetwork TpoPlan LLVMSupport)
